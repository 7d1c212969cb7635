"""Praat's TextGrids, long or short."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from praatio.utilities.errors import PraatioException
from praatio.utilities.textgrid_io import getTextgridAsStr, parseTextgridStr

from espnet_geo.errors import InputError
from espnet_geo.files import read_saved_text
from espnet_geo.formats.annotation import MAX_ANNOTATION_BYTES, Annotation, Segment, Tier
from espnet_geo.formats.tiers import new_tiers

_STRING = r'"[^"]*(?:""[^"]*)*"'
# praatio takes a file that was cut short for a whole one, so the declared sizes are checked.
_TIER_COUNT = re.compile(r"<exists>\D*(\d+)")
_ENTRY_COUNT = re.compile(rf'"(?:Interval|Text)Tier"[^"]*{_STRING}\s*\n(?:.+\n\s*){{2}}\D*(\d+)')
# In the long format, praatio cannot take an exponent, and drops a minus sign.
_EXPONENT = re.compile(r"(?m)^(\s*(?:xmin|xmax|number) ?= ?)(\S+e[-+]\d+|-[\d.]+)")


def parse_textgrid(path: Path) -> dict[str, Any]:
    """As praatio's dictionary. Each tier also has the `lines` of its entries."""
    text = read_saved_text(path, MAX_ANNOTATION_BYTES).strip() + "\n"
    try:
        plain = _EXPONENT.sub(lambda time: f"{time[1]}{max(0, float(time[2])):.9f}", text)
        plain = re.sub(r"(?m)^(\s*)time ?=", r"\1number =", plain)
        grid: dict[str, Any] = parseTextgridStr(plain, True)
        tiers = grid["tiers"]
        declared = [int(count) for count in _TIER_COUNT.findall(text) + _ENTRY_COUNT.findall(text)]
        if declared != [len(tiers), *(len(tier["entries"]) for tier in tiers)]:
            last_line = text.count("\n")
            raise InputError(f"{path}:{last_line}: ends early or lacks intervals; copy it again")
        lines = _lines_of_strings(text)
        next(lines), next(lines)  # the file's type and class
        for tier in tiers:
            next(lines), next(lines)  # the tier's class and name
            tier["lines"] = [next(lines) for _ in tier["entries"]]
            tier["entries"] = [(*map(float, times), label) for *times, label in tier["entries"]]
    except InputError:
        raise
    except (PraatioException, ValueError, LookupError, AttributeError, StopIteration) as error:
        raise InputError(
            f"{path}: cannot be read as a TextGrid; save it from Praat as a text file"
        ) from error
    return grid


def read_textgrid(path: Path) -> Annotation:
    tiers = []
    for tier in parse_textgrid(path)["tiers"]:
        if tier["class"] == "IntervalTier":
            labelled = zip(tier["entries"], tier["lines"], strict=True)
            segments = [Segment(a, b, text, line) for (a, b, text), line in labelled if text]
            tiers.append(Tier(tier["name"], segments))
    return Annotation(path, path.stem, tiers)


def _lines_of_strings(text: str) -> Iterator[int]:
    line, position = 1, 0
    for string in re.finditer(_STRING, text):
        line, position = line + text.count("\n", position, string.start()), string.start()
        yield line


def as_textgrid(
    segments: Sequence[Segment], seconds: float, original: Annotation | None, prefix: str
) -> str:
    """The text of a long TextGrid: `original`, if any, with tiers for the segments added."""
    grid: dict[str, Any] = parse_textgrid(original.path) if original else {"xmax": 0, "tiers": []}
    times = {"xmin": 0, "xmax": max(grid["xmax"], seconds)}
    for own in new_tiers(segments, [tier["name"] for tier in grid["tiers"]], prefix):
        layers = {
            "": [(segment.start, segment.end, segment.text) for segment in own.segments],
            "words": [(word.start, word.end, word.text) for word in own.words],
            "confidence": [(word.start, word.end, f"{word.confidence:.2f}") for word in own.words],
            "doubt": [(segment.start, segment.end, segment.doubt) for segment in own.doubtful],
        }
        for kind, entries in layers.items():
            if entries or not kind:
                tier = {"class": "IntervalTier", "name": own.name(kind), "entries": entries}
                grid["tiers"].append(tier | times)
    return str(getTextgridAsStr(grid | times, "long_textgrid", True, minimumIntervalLength=None))
