"""Praat's TextGrids, long or short."""

import re
from collections.abc import Iterator
from pathlib import Path

from praatio.utilities.errors import PraatioException
from praatio.utilities.textgrid_io import parseTextgridStr

from espnet_geo.data.readers.tiers import MAX_TRANSCRIPT_BYTES, Tier, Transcript, Turn
from espnet_geo.errors import InputError
from espnet_geo.files import read_saved_text

_STRING = r'"[^"]*(?:""[^"]*)*"'
# praatio takes a file that was cut short for a whole one, so the declared sizes are checked.
_TIER_COUNT = re.compile(r"<exists>\D*(\d+)")
_ENTRY_COUNT = re.compile(rf'"(?:Interval|Text)Tier"[^"]*{_STRING}\s*\n(?:.+\n\s*){{2}}\D*(\d+)')
# In the long format, praatio cannot take an exponent, and drops a minus sign.
_EXPONENT = re.compile(r"(?m)^(\s*(?:xmin|xmax|number) ?= ?)(\S+e[-+]\d+|-[\d.]+)")


def read_textgrid(path: Path) -> Transcript:
    text = read_saved_text(path, MAX_TRANSCRIPT_BYTES).strip() + "\n"
    try:
        plain = _EXPONENT.sub(lambda time: f"{time[1]}{max(0, float(time[2])):.9f}", text)
        grid = parseTextgridStr(re.sub(r"(?m)^(\s*)time ?=", r"\1number =", plain), True)["tiers"]
        declared = [int(count) for count in _TIER_COUNT.findall(text) + _ENTRY_COUNT.findall(text)]
        if declared != [len(grid), *(len(tier["entries"]) for tier in grid)]:
            last_line = text.count("\n")
            raise InputError(f"{path}:{last_line}: ends early or lacks intervals; copy it again")
        tiers, lines = [], _lines_of_strings(text)
        next(lines), next(lines)  # the file's type and class
        for tier in grid:
            next(lines), next(lines)  # the tier's class and name
            labelled = [(entry, next(lines)) for entry in tier["entries"]]
            if tier["class"] == "IntervalTier":
                turns = [Turn(float(a), float(b), label, n) for (a, b, label), n in labelled]
                tiers.append(Tier(tier["name"], [turn for turn in turns if turn.text]))
    except InputError:
        raise
    except (PraatioException, ValueError, LookupError, AttributeError, StopIteration) as error:
        raise InputError(
            f"{path}: cannot be read as a TextGrid; save it from Praat as a text file"
        ) from error
    return Transcript(path, path.stem, tiers)


def _lines_of_strings(text: str) -> Iterator[int]:
    line, position = 1, 0
    for string in re.finditer(_STRING, text):
        line, position = line + text.count("\n", position, string.start()), string.start()
        yield line
