"""SubRip subtitles."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from espnet_geo.formats.annotation import Segment

LINE_LETTERS, CUE_LETTERS = 42, 70
# The format has no escapes, and players take these for styling.
_PLAIN = str.maketrans("<>{}", "\u2039\u203a()")


def timestamp(seconds: float, mark: str = ",") -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02d}:{minutes % 60:02d}:{milliseconds / 1000:06.3f}".replace(".", mark)


def _cues(segment: Segment) -> Iterator[tuple[float, float, str]]:
    """A long segment is shown in parts: by its words' times, or else evenly."""
    words = [word.text for word in segment.words] or segment.text.split()
    even = np.linspace(segment.start, segment.end, len(words) + 1)
    spans = [word[1:3] for word in segment.words] or list(pairwise(even))
    if not words:
        return
    parts = min(len(words), math.ceil(len(" ".join(words)) / CUE_LETTERS))
    label = f"{segment.speaker}: " if segment.speaker else ""
    for part in np.array_split(range(len(words)), parts):
        yield spans[part[0]][0], spans[part[-1]][1], label + " ".join(words[n] for n in part)


def as_srt(segments: Sequence[Segment]) -> str:
    cues = sorted(cue for segment in segments for cue in _cues(segment))
    return "".join(
        f"{number}\n{timestamp(start)} --> {timestamp(end)}\n"
        f"{textwrap.fill(text.translate(_PLAIN), LINE_LETTERS)}\n\n"
        for number, (start, end, text) in enumerate(cues, 1)
    )
