"""A result table as Markdown, CSV and LaTeX. Users' text stays text in all."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from espnet_geo.files import write_text

Cell = str | int | float | None
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[*`"}  # or the end of the row above would take them
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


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
            if _is_text(values):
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

    def latex(self) -> str:
        """A `tabular`, with the rules of the package booktabs."""
        cells = [[_shown(cell) for cell in row] for row in self._lines()]
        sides = "".join("l" if _is_text(values) else "r" for _, *values in zip(*cells, strict=True))
        header, *rows = (" & ".join(map(_latex_cell, row)) + r" \\" for row in cells)
        body = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        return "\n".join([rf"\begin{{tabular}}{{{sides}}}", *body, r"\end{tabular}", ""])

    def write(self, folder: Path, name: str) -> None:
        write_text(folder / f"{name}.csv", self.csv())
        write_text(folder / f"{name}.tex", self.latex())


def _is_text(column: Sequence[str]) -> bool:
    return any(value[:1].isalpha() for value in column)


def p_text(p: float | None) -> str | None:
    if p is None:
        return None
    return "under 0.001" if p < 0.001 else f"{p:.3f}"


def interval_text(interval: tuple[float, float] | None) -> str | None:
    return interval and f"({interval[0]:.1f}, {interval[1]:.1f})"


def markdown_text(text: str) -> str:
    # A lone > opens no tag, and region names are full of them.
    return re.sub(r"[\\`*_\[\]<|&~$]", r"\\\g<0>", text)


def _shown(cell: Cell) -> str:
    if isinstance(cell, str):
        return cell
    return "-" if cell is None else format(cell, ".1f" if isinstance(cell, float) else ",")


def _markdown_cell(cell: Cell) -> str:
    return markdown_text(_shown(cell))


def _latex_cell(text: str) -> str:
    """A minus before a number is a minus sign, and no hyphen."""
    return re.sub(r"(?<![\w.])-(?=\d)", "$-$", " ".join(text.split()).translate(_LATEX))


def _csv_cell(cell: Cell, decimals: int) -> Cell:
    if isinstance(cell, str) and re.match(r"(?!-[\d.]+$)[=+\-@]", cell):
        return f"'{cell}"  # or a spreadsheet would run it as a formula
    return round(cell, decimals) if isinstance(cell, float) else cell
