"""Commas that have split a cell, in a row that had empty cells to take up the rest."""

import re
from collections.abc import Mapping, Sequence

from espnet_geo.errors import InputError

_COORDINATES = ("lat", "lon")
_DECIMAL_COLUMNS = (*_COORDINATES, "start", "end", "duration")
_WORDY_COLUMNS = ("text", "region", "place", "role", "split")
_REMARKS = re.compile("remark|comment|note|opmerking", re.IGNORECASE)
Cells = Sequence[str]


def cell_at(cells: Cells, index: int) -> str:
    return cells[index].strip() if index < len(cells) else ""


class CommaCheck:
    def __init__(self, header: Cells, names: Mapping[int, str], sample: Sequence[Cells]) -> None:
        """`names` has the columns that are read, by their index."""
        self._names, self._last = names, len(header) - 1
        self._decimals = [index for index, name in names.items() if name in _DECIMAL_COLUMNS]
        # Rows whose decimals all have a point show which other columns hold numbers.
        sound = [cells for cells in sample if all("." in cell_at(cells, i) for i in self._decimals)]

        def expects_no_number(index: int) -> bool:
            name = names.get(index)
            if index in self._decimals or name == "channel":
                return False
            is_wordy = name in _WORDY_COLUMNS or _REMARKS.search(header[index])
            has_numbers = any(cell_at(cells, index).isdigit() for cells in sound)
            return bool(is_wordy or names[index - 1] in _COORDINATES) and not has_numbers

        self._exposed = [i for i in self._decimals if i < self._last and expects_no_number(i + 1)]
        # A cut text would push words into a later decimal column, which refuses them.
        texts = (index for index, name in names.items() if name == "text" and index < self._last)
        self._texts = [index for index in texts if index > max(self._decimals, default=-1)]

    def check(self, cells: Cells) -> None:
        for index in self._decimals:
            whole, fraction = cell_at(cells, index), cell_at(cells, index + 1)
            if whole.lstrip("-").isdigit() and fraction.isdigit():
                is_padded = self._names[index] in _COORDINATES and re.match(r"0\d", fraction)
                if index in self._exposed or is_padded:
                    raise InputError(
                        f"{whole},{fraction} may be one number with a decimal comma; "
                        "write decimal points, or quote it"
                    )
        for index in self._texts:
            spaced = [n for n, cell in enumerate(cells) if cell[:1] == " " and cell[-1] != " "]
            is_cut = spaced[:1] == [index + 1] and len(spaced) < len(cells) - 1
            if is_cut and cell_at(cells, self._last) and self._names.get(self._last) != "speaker":
                raise InputError(f"a comma may have cut the text at {cells[index]!r}; quote it")
