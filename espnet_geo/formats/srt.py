"""SubRip subtitles."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from espnet_geo.formats.annotation import Segment
from espnet_geo.text import join_words

LINE_LETTERS, CUE_LETTERS = 42, 70
CUE_PAUSE_SECONDS = 1.5
DOUBT_MARK = "[?]"
# The format has no escapes, and players take these for styling.
_PLAIN = str.maketrans("<>{}", "\u2039\u203a()")


def timestamp(seconds: float, mark: str = ",") -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02d}:{minutes % 60:02d}:{milliseconds / 1000:06.3f}".replace(".", mark)


def _timed(segment: Segment) -> list[tuple[str, float, float]]:
    """A word without times stays with the one before it. If none has any, they are spread."""
    words, timed = segment.all_words(), []
    if not segment.words:
        spans = pairwise(np.linspace(segment.start, segment.end, len(words) + 1).tolist())
        return [(text, *span) for (text, _), span in zip(words, spans, strict=True)]
    reached = segment.words[0].start
    for text, word in words:
        start, reached = (word.start, word.end) if word else (reached, reached)
        timed.append((text, start, reached))
    return timed


def _cues(segment: Segment) -> Iterator[tuple[float, float, str]]:
    """A segment is shown in parts of even length, and never across a long pause."""
    if not (segment.seconds and (words := _timed(segment))):
        return
    label = f"{segment.speaker}: " if segment.speaker else ""
    mark = f" {DOUBT_MARK}" if segment.doubt else ""
    pauses = (n for n in range(1, len(words)) if words[n][1] - words[n - 1][2] > CUE_PAUSE_SECONDS)
    for first, last in pairwise([0, *pauses, len(words)]):
        letters = sum(len(text) + 1 for text, *_ in words[first:last]) - 1
        count = min(last - first, math.ceil(letters / CUE_LETTERS))
        for part in np.array_split(range(first, last), count):
            text = join_words(words[n][0] for n in part)
            start, end = words[part[0]][1], words[part[-1]][2]
            yield start, max(end, start + 0.001), label + text + mark


def as_srt(segments: Sequence[Segment]) -> str:
    cues = sorted(cue for segment in segments for cue in _cues(segment))
    return "".join(
        f"{number}\n{timestamp(start)} --> {timestamp(end)}\n"
        f"{textwrap.fill(text.translate(_PLAIN), LINE_LETTERS)}\n\n"
        for number, (start, end, text) in enumerate(cues, 1)
    )
