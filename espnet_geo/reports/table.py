"""A result table as Markdown and as CSV. Users' text stays text in both."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

Cell = str | int | float | None


@dataclass(frozen=True)
class ResultTable:
    header: list[str]
    rows: list[list[Cell]]

    def _lines(self) -> list[Sequence[Cell]]:
        return [self.header, *self.rows]

    def markdown(self) -> str:
        """Padded, so that it also reads well in a terminal."""
        cells = [[_markdown_cell(cell) for cell in row] for row in self._lines()]
        first, *widths = (max(3, *map(len, column)) for column in zip(*cells, strict=True))
        lines = [[row[0].ljust(first), *map(str.rjust, row[1:], widths)] for row in cells]
        lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def csv(self) -> str:
        text = io.StringIO()
        csv.writer(text).writerows(map(_csv_cell, row) for row in self._lines())
        return text.getvalue()


def markdown_text(text: str) -> str:
    # A lone > opens no tag, and region names are full of them.
    return re.sub(r"[\\`*_\[\]<|&~$]", r"\\\g<0>", text)


def _markdown_cell(cell: Cell) -> str:
    if isinstance(cell, str):
        return markdown_text(cell)
    return "-" if cell is None else format(cell, ".1f" if isinstance(cell, float) else ",")


def _csv_cell(cell: Cell) -> Cell:
    if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@")):
        return f"'{cell}"  # or a spreadsheet would run it as a formula
    return round(cell, 2) if isinstance(cell, float) else cell
