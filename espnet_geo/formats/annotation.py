"""What FoLiA, ELAN, Praat and RTTM files have in common: tiers of timed segments."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from espnet_geo.formats.pairing import Link
from espnet_geo.geo.places import Place
from espnet_geo.text import join_words, split_words

MAX_ANNOTATION_BYTES = 200_000_000


class Word(NamedTuple):
    text: str
    start: float
    end: float
    confidence: float  # the product of its tokens' probabilities


@dataclass(slots=True)
class Segment:
    """A stretch of a recording: annotated in a file, found by the VAD, or decoded."""

    start: float
    end: float  # infinite where it runs to the end of the recording
    text: str = ""
    line: int = 0  # in the file that has it
    speaker: str = ""  # empty if unknown
    channel: int | None = None
    words: list[Word] = field(default_factory=list)
    doubt: str = ""  # why its text should be checked
    is_pending: bool = False  # it has yet to be decoded

    @property
    def seconds(self) -> float:
        """0 where the end is not known."""
        return self.end - self.start if self.end < math.inf else 0.0

    @property
    def middle(self) -> float:
        return self.start + self.seconds / 2

    def untimed_words(self) -> list[str]:
        """Mere marks aside."""
        untimed = (text for text, word in self.all_words() if not word)
        return [text for text in untimed if any(map(str.isalnum, text))]

    def all_words(self) -> list[tuple[str, Word | None]]:
        """Each word of the text, with its times if it has any."""
        if join_words(word.text for word in self.words) == self.text:
            return [(word.text, word) for word in self.words]
        waiting = self.words[::-1]
        return [
            (text, waiting.pop() if waiting and waiting[-1].text == text else None)
            for text in split_words(self.text)
        ]


@dataclass(eq=False)
class Tier:
    name: str
    segments: list[Segment] = field(default_factory=list)
    participant: str = ""
    kind: str = ""  # ELAN's linguistic type
    parent: str = ""
    interviewer: bool | None = None
    listed_as: Collection[str] = ()  # the filled columns of its row in a table of speakers
    channel: int | None = None
    faults: list[str] = field(default_factory=list)  # they matter only if the tier is used


@dataclass
class Annotation:
    path: Path
    recording: str
    tiers: list[Tier]
    links: list[Link] = field(default_factory=list)
    place: Place | None = None
    place_name: str = ""
    region: str = ""
    layer: str = ""  # FoLiA's text class
    is_gcnd: bool = False  # so its text has GCND's markup
    drafts: set[str] = field(default_factory=set)  # digests of the texts that a model wrote in it
    is_output: bool = False  # of `transcribe`, whether its drafts are known or not
    has_times: bool = True  # plain text has none
    offset: float = 0.0  # where its clock starts in the audio that it is paired with

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()
