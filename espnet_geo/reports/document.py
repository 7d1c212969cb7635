"""A Markdown page whose tables also go into CSV and LaTeX files, beside its figures."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from espnet_geo.files import write_text
from espnet_geo.reports.figures import GREY, figure
from espnet_geo.reports.table import ResultTable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Document:
    def __init__(self, path: Path, folder: Path, source: str = "") -> None:
        """`source` goes under each figure, which may be copied away from the page."""
        self._path, self.folder, self._source = path, folder, source
        self._blocks: list[str] = []

    def say(self, *paragraphs: str) -> None:
        self._blocks += [f"{paragraph}\n" for paragraph in paragraphs]

    def link(self, name: str) -> str:
        return os.path.relpath(self.folder / name, self._path.parent)

    def csv(self, name: str, table: ResultTable) -> None:
        write_text(self.folder / f"{name}.csv", table.csv())

    def table(self, name: str, table: ResultTable) -> None:
        table.write(self.folder, name)
        self._blocks.append(table.markdown())

    @contextmanager
    def figure(self, name: str, caption: str, width: float, height: float) -> Iterator["Figure"]:
        files = [self.folder / f"{name}.{kind}" for kind in ("png", "pdf")]
        with figure(files, width, height) as drawn:
            yield drawn
            drawn.text(0, 0, self._source, va="top", color=GREY, fontsize=7.5)
        self.say(f"![{caption}]({self.link(f'{name}.png')})")

    def write(self) -> None:
        write_text(self._path, "\n".join(self._blocks))
