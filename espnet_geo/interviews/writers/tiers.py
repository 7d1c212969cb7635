"""The new tiers that ELAN and Praat both get."""

from collections.abc import Collection, Iterator
from itertools import count
from typing import NamedTuple

from espnet_geo.decoding.word_times import Word
from espnet_geo.interviews.interview import Interview, Segment


class SpeakerTiers(NamedTuple):
    speaker: str
    names: tuple[str, ...]  # for the text, and with word times for the words and their confidence
    segments: list[Segment]

    @property
    def words(self) -> list[Word]:
        return [
            word for segment in self.segments for word in segment.words if word.end > word.start
        ]


def new_tiers(interview: Interview, taken: Collection[str]) -> Iterator[SpeakerTiers]:
    prefixes = (f"asr{number if number > 1 else ''}" for number in count(1))
    prefix = next(p for p in prefixes if not any(name.startswith(p) for name in taken))
    for speaker, segments in (interview.by_speaker() or {"": []}).items():
        kinds = ("", "-words", "-confidence") if any(s.words for s in segments) else ("",)
        names = tuple(f"{prefix}{kind}{'@' * bool(speaker)}{speaker}" for kind in kinds)
        yield SpeakerTiers(speaker, names, segments)
