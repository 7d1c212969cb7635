"""SubRip subtitles."""

import math
import textwrap
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from espnet_geo.interviews.interview import Interview, Segment

LINE_LETTERS, CUE_LETTERS = 42, 70
# The format has no escapes, and players take these for styling.
_PLAIN = str.maketrans("<>{}", "\u2039\u203a()")


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02d}:{minutes % 60:02d}:{milliseconds / 1000:06.3f}".replace(".", ",")


def _cues(segment: Segment) -> Iterator[tuple[float, float, str]]:
    """A long segment is shown in parts: by its words' times, or else evenly."""
    words = [word.text for word in segment.words] or (segment.text or "").split()
    even = np.linspace(segment.start, segment.end, len(words) + 1)
    spans = [word[1:3] for word in segment.words] or list(pairwise(even))
    parts = min(len(words), math.ceil(len(" ".join(words)) / CUE_LETTERS))
    for part in np.array_split(range(len(words)), parts) if parts else ():
        text = " ".join(words[index] for index in part)
        yield (
            spans[part[0]][0],
            spans[part[-1]][1],
            f"{segment.speaker}: " * bool(segment.speaker) + text,
        )


def as_srt(interview: Interview) -> str:
    cues = sorted(cue for segment in interview.segments for cue in _cues(segment))
    return "".join(
        f"{number}\n{_clock(start)} --> {_clock(end)}\n"
        f"{textwrap.fill(text.translate(_PLAIN), LINE_LETTERS)}\n\n"
        for number, (start, end, text) in enumerate(cues, 1)
    )
