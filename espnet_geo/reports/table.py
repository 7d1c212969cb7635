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
        columns = []
        for title, *values in zip(*cells, strict=True):
            width = max(3, len(title), *map(len, values))
            if any(value[:1].isalpha() for value in values):
                rule, pad = "-" * width, str.ljust
            else:
                rule, pad = "-" * (width - 1) + ":", str.rjust
            columns.append([pad(cell, width) for cell in (title, rule, *values)])
        return "".join(f"| {' | '.join(line)} |\n" for line in zip(*columns, strict=True))

    def csv(self, decimals: int = 2) -> str:
        text = io.StringIO()
        for row in self._lines():
            csv.writer(text).writerow(_csv_cell(cell, decimals) for cell in row)
        return text.getvalue()


def interval_text(interval: tuple[float, float] | None) -> str | None:
    return interval and f"({interval[0]:.1f}, {interval[1]:.1f})"


def markdown_text(text: str) -> str:
    # A lone > opens no tag, and region names are full of them.
    return re.sub(r"[\\`*_\[\]<|&~$]", r"\\\g<0>", text)


def _markdown_cell(cell: Cell) -> str:
    if isinstance(cell, str):
        return markdown_text(cell)
    return "-" if cell is None else format(cell, ".1f" if isinstance(cell, float) else ",")


def _csv_cell(cell: Cell, decimals: int) -> Cell:
    if isinstance(cell, str) and re.match(r"(?!-[\d.]+$)[=+\-@]", cell):
        return f"'{cell}"  # or a spreadsheet would run it as a formula
    return round(cell, decimals) if isinstance(cell, float) else cell
