"""Tables as spreadsheets save them: CSV, TSV, xlsx and ods."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

from espnet_geo.errors import InputError, Problems
from espnet_geo.files import read_saved_text
from espnet_geo.formats.workbook import MAX_TABLE_BYTES, Cells, read_workbook
from espnet_geo.text import clean_text

SUFFIXES = (".csv", ".tsv", ".xlsx", ".ods")
MAX_TITLE_ROWS = 20
SAMPLE_ROWS = 1000
_DELIMITERS = "\t;,|"
_EXCEL_ERRORS = frozenset(("#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!"))
_UNIT = re.compile(r"\((s|sec|seconds|deg|degrees|°|wgs ?84)\)$")

SUSPECT = "?"

Row = dict[str, str]


class Columns(NamedTuple):
    """The columns of a kind of table."""

    aliases: Mapping[str, Collection[str]]  # the other headings of each, best first
    lacking: Callable[[Collection[str]], str]  # what a header still needs; empty if nothing
    suspect: str = "(?!)"  # a heading like this that is not known is given as the column SUSPECT

    def found_in(self, cells: Sequence[str]) -> dict[str, list[int]]:
        headings = [re.sub(r"[\W_]", "", _UNIT.sub("", clean_text(c).lower())) for c in cells]
        found = {}
        for name, aliases in self.aliases.items():
            if best := next((alias for alias in (name, *aliases) if alias in headings), None):
                found[name] = [index for index, heading in enumerate(headings) if heading == best]
        known = {index for indices in found.values() for index in indices}
        odd = [i for i, h in enumerate(headings) if i not in known and re.search(self.suspect, h)]
        return found | ({SUSPECT: odd[:1]} if odd else {})

    def fit(self, cells: Sequence[str]) -> tuple[bool, int]:
        found = self.found_in(cells)
        return not self.lacking(found), len(found)


def _header_and_rows(path: Path, columns: Columns) -> tuple[int, Sequence[str], Cells]:
    """The header's line and cells, and the rows under it."""
    rows = _best_sheet(path, columns) if zipfile.is_zipfile(path) else _text_cells(path, columns)
    top = list(islice(rows, MAX_TITLE_ROWS + 1)) or [(1, [])]
    line, header = max(top, key=lambda row: columns.fit(row[1]))
    return line, header, (row for row in chain(top, rows) if row[0] > line)


def unknown_columns(path: Path, columns: Columns) -> list[tuple[str, list[str]]]:
    """The heading and the first filled cells of each column that is not read."""
    _, header, rows = _header_and_rows(path, columns)
    found = columns.found_in(header)
    known = {index for name in found.keys() - {SUSPECT} for index in found[name]}
    sample = (cells for _, cells in islice(rows, SAMPLE_ROWS))
    return [
        (heading.strip(), [cell.strip() for cell in cells if cell.strip()])
        for index, (heading, *cells) in enumerate(zip_longest(header, *sample, fillvalue=""))
        if index not in known
    ]


def read_rows(path: Path, columns: Columns, problems: Problems) -> Iterator[tuple[str, Row]]:
    """Each row under the header that has content: its file and line, and its filled cells."""
    is_workbook = zipfile.is_zipfile(path)
    header_line, header, rows = _header_and_rows(path, columns)
    found = columns.found_in(header)
    if lacking := columns.lacking(found):
        raise InputError(f"{path}:{header_line}: the header lacks {lacking}")
    if twice := [name for name, indices in found.items() if len(indices) > 1]:
        raise InputError(f"{path}:{header_line}: two columns are called {twice[0]}; keep one")
    width = max(index for index, cell in enumerate(header) if cell.strip()) + 1
    top = list(islice(rows, MAX_TITLE_ROWS))
    usual = median_low([len(cells) for _, cells in top] or [0])
    for line, cells in chain(top, rows):
        if cells == header:
            continue
        present = {
            name: cells[index].strip() for name, (index,) in found.items() if index < len(cells)
        }
        row = {name: cell for name, cell in present.items() if cell}
        with problems.at(f"{path}:{line}"):
            # In a workbook no cell can have slipped, so one past the header is a remark.
            is_longer = len(cells) > max(len(header), usual) and cells[width - 1].strip()
            slipped = is_longer or any(map(str.strip, cells[width:]))
            if slipped and not is_workbook:
                raise InputError("more cells than columns; quote a cell that holds the separator")
            if broken := _EXCEL_ERRORS.intersection(row.values()):
                raise InputError(f"a cell holds the spreadsheet error {min(broken)}; type it again")
            if row:
                yield f"{path}:{line}", row


def _best_sheet(path: Path, columns: Columns) -> Cells:
    sheets = read_workbook(path)
    tops = {title: list(islice(cells, MAX_TITLE_ROWS + 1)) for title, cells in sheets.items()}
    fits = {
        title: max((columns.fit(cells) for _, cells in top), default=(False, 0))
        for title, top in tops.items()
    }
    best = max(fits, key=fits.__getitem__)
    # A sheet that misses by one heading is more likely misspelt than about something else.
    near_miss = max(4, fits[best][1] - 1)
    rivals = [title for title, (whole, count) in fits.items() if whole or count >= near_miss]
    if len(rivals) > 1:
        raise InputError(f"{path}: the sheets {' and '.join(rivals)} look alike; keep one")
    return chain(tops[best], sheets[best])


def _text_cells(path: Path, columns: Columns) -> Cells:
    lines = io.StringIO(read_saved_text(path, MAX_TABLE_BYTES)).readlines()
    top = list(islice(filter(str.strip, lines), MAX_TITLE_ROWS + 1)) or [""]

    def fit(delimiter: str) -> tuple[bool, int]:
        return max(columns.fit(line[:10_000].split(delimiter)) for line in top)

    delimiter = max(_DELIMITERS, key=fit)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    done = 0
    while done < len(lines):
        first = done + 1
        try:
            cells = next(reader)
        except csv.Error as error:
            if delimiter != "\t" or reader.line_num > first:
                raise InputError(
                    f'{path}:{first}: {error}; put a cell with a " in quotes, and double the "'
                ) from error
            cells = lines[done].split("\t")  # most writers of TSV quote nothing
        done = reader.line_num
        # A quote that was never meant to open a cell would swallow the rows up to the next one.
        ends = (lines[first - 1], lines[done - 1])
        if done > first and all(line.count(delimiter) >= len(cells) - 1 for line in ends):
            raise InputError(
                f'{path}:{first}: a " runs on into the next row; '
                'put a cell with a " in quotes, and double the "'
            )
        if any(map(str.strip, cells)):
            yield first, cells
