"""Segments packed into a model's inputs. Whisper pays for 30 s whatever it is given."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter

import numpy as np

from espnet_geo.audio.reading import Channels, read_stretch
from espnet_geo.formats.annotation import Segment, Word

GAP_SECONDS = 0.2  # of silence, between segments that did not touch


@dataclass
class Window:
    segments: list[Segment] = field(default_factory=list)
    offsets: list[float] = field(default_factory=list)  # where each starts in the window
    seconds: float = 0.0

    def offset_for(self, segment: Segment) -> float:
        touches = not self.segments or self.segments[-1].end == segment.start
        return self.seconds + (0 if touches else GAP_SECONDS)

    def add(self, segment: Segment) -> None:
        self.offsets.append(self.offset_for(segment))
        self.segments.append(segment)
        self.seconds = self.offsets[-1] + segment.seconds

    def samples(self, sounds: Channels, rate: int) -> np.ndarray:
        parts = [read_stretch(sounds[s.channel], rate, s.start, s.end) for s in self.segments]
        starts = [round(offset * rate) for offset in self.offsets]
        samples = np.zeros(max(s + len(p) for s, p in zip(starts, parts, strict=True)), np.float32)
        for start, part in zip(starts, parts, strict=True):
            samples[start : start + len(part)] = part
        return samples

    def segment_of(self, word: Word) -> int:
        """The one that holds most of a word that is timed in the window."""
        starts, seconds = np.array(self.offsets), [segment.seconds for segment in self.segments]
        return int(
            (np.minimum(starts + seconds, word.end) - np.maximum(starts, word.start)).argmax()
        )

    def on_the_recordings_clock(self, word: Word, number: int) -> Word:
        segment = self.segments[number]
        times = (segment.start + time - self.offsets[number] for time in (word.start, word.end))
        start, end = (round(min(max(time, segment.start), segment.end), 3) for time in times)
        return word._replace(start=start, end=end)


def pack(
    segments: Iterable[Segment],
    seconds: float,
    group: Callable[[Segment], Hashable] = attrgetter("speaker"),
    share: Callable[[Segment], float] = lambda _: 0.0,
) -> list[Window]:
    """In order, into windows of one group each. With 0 `seconds`, each is a window of its own.

    A window has one speaker by default, as it has one place, and as in training.
    `share` is a segment's part of a further limit, such as that on tokens.
    """
    windows: list[Window] = []
    filling: dict[Hashable, tuple[Window, float]] = {}
    for segment in segments:
        window, used = filling.get(key := group(segment), (None, 0.0))
        needed = share(segment)
        if (
            not window
            or window.offset_for(segment) + segment.seconds > seconds
            or used + needed > 1
        ):
            window, used = Window(), 0.0
            windows.append(window)
        window.add(segment)
        filling[key] = window, used + needed
    return windows


def in_rounds(windows: Sequence[Window], seconds: float) -> Iterator[list[Window]]:
    """Runs of about that much speech."""
    numbers = np.cumsum([window.seconds for window in windows]) // seconds
    return (
        [window for _, window in own]
        for _, own in groupby(zip(numbers, windows, strict=True), lambda pair: pair[0])
    )
