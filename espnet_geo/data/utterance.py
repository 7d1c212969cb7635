"""The unit of every corpus: one speaker's stretch of a recording."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from espnet_geo.data.audio import Source, clip_end, open_audio, read_stretch, seconds_of
from espnet_geo.errors import InputError, Problems
from espnet_geo.geo.places import Place

NO_REGION = "unlabelled"


@dataclass(frozen=True, slots=True)
class Utterance:
    id: str
    recording: str
    audio: Source
    start: float = 0.0
    end: float | None = None  # None runs to the end of the recording
    text: str = ""
    speaker: str = ""
    place: Place | None = None
    region: str = NO_REGION
    origin: str = field(default="", compare=False)  # file and line, for messages

    @property
    def where(self) -> str:
        return f"{self.origin}: {self.id}"

    @property
    def known_place(self) -> Place:
        if self.place is None:
            raise InputError(f"{self.where} has no place; add its latitude and longitude")
        return self.place


def clean_text(text: str) -> str:
    """Composed letters and single spaces. Case and punctuation stay as they are."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def parse_times(start: str, end: str) -> tuple[float, float | None]:
    """An empty start is 0; an end that is empty or -1 runs to the end of the recording."""
    try:
        first, last = float(start.replace(",", ".") or 0), float(end.replace(",", ".") or -1)
    except ValueError:
        first = last = math.nan
    if not (0 <= first < math.inf and (last == -1 or first <= last < math.inf)):
        raise InputError(f"start {start!r} and end {end!r} must be seconds, in that order")
    return first, None if last == -1 else last


def group_by[T, K: Hashable](items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def waveforms(utterances: Iterable[Utterance], rate: int) -> Iterator[tuple[Utterance, np.ndarray]]:
    """Each utterance's samples, a recording at a time, so that a pipe runs once."""
    for audio, stretches in group_by(utterances, lambda utterance: utterance.audio).items():
        with open_audio(audio) as sound:
            for utterance in stretches:
                try:
                    yield utterance, read_stretch(sound, rate, utterance.start, utterance.end)
                except InputError as error:
                    raise InputError(f"{utterance.where}: {error}") from error


def check_audio(utterances: Sequence[Utterance], problems: Problems) -> None:
    """Find missing files and wrong times before hours are spent. Pipes are not run twice."""
    for audio, stretches in group_by(utterances, lambda utterance: utterance.audio).items():
        if isinstance(audio, Path):
            with problems.at(stretches[0].where), open_audio(audio) as sound:
                for utterance in stretches:
                    with problems.at(utterance.where):
                        clip_end(utterance.start, utterance.end, seconds_of(sound))
