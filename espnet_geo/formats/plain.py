"""A transcript as plain text, with no times. A line may start with its speaker: `Anna: ja`."""

import math
import re
from collections import Counter
from pathlib import Path

from espnet_geo.files import read_saved_text
from espnet_geo.formats.annotation import MAX_ANNOTATION_BYTES, Annotation, Segment, Tier
from espnet_geo.text import clean_text

_LABEL = re.compile(r"(\w[\w.'-]*(?: \w[\w.'-]*)?) ?: (.*)")


def read_plain(path: Path) -> Annotation:
    """One tier, with a segment for each line that has text."""
    lines = list(map(clean_text, read_saved_text(path, MAX_ANNOTATION_BYTES).split("\n")))
    labelled = [_LABEL.fullmatch(line) for line in lines]
    counts = Counter(match[1] for match in labelled if match)
    # `Hij zei: nee` is no label, unless most lines have one.
    has_labels = counts.total() > sum(map(bool, lines)) / 2 and counts.total() > 1
    segments, speaker = [], ""
    for number, (line, match) in enumerate(zip(lines, labelled, strict=True), 1):
        if match and (has_labels or counts[match[1]] > 2):
            speaker, line = match.groups()
        if line:
            segments.append(Segment(0, math.inf, line, number, speaker))
    return Annotation(path, path.stem, [Tier("text", segments)], has_times=False)
