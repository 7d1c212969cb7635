"""Tables as spreadsheets save them: CSV, TSV, xlsx and ods."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import chain, islice, product, zip_longest
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

from rapidfuzz.distance import OSA

from espnet_geo.errors import InputError, Problems
from espnet_geo.files import read_saved_text
from espnet_geo.formats.commas import CommaCheck, cell_at
from espnet_geo.formats.workbook import MAX_TABLE_BYTES, Cells, read_workbook
from espnet_geo.text import clean_text

SUFFIXES = (".csv", ".tsv", ".xlsx", ".ods")
MAX_TITLE_ROWS = 20
SAMPLE_ROWS = 1000
_DELIMITERS = "\t;,|"
_EXCEL_ERRORS = frozenset(("#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!"))
_UNIT = re.compile(r"\((s|sec|seconds|deg|degrees|°|wgs ?84)\)$")

LEAST_LETTERS = 5  # of a heading whose misspelling can be told from another word

Row = dict[str, str]


def heading_key(heading: str) -> str:
    return re.sub(r"[\W_]", "", _UNIT.sub("", clean_text(heading).lower()))


class Columns(NamedTuple):
    """The columns of a kind of table."""

    aliases: Mapping[str, Collection[str]]  # the other headings of each, best first
    lacking: Callable[[Collection[str]], str]  # what a header still needs; empty if nothing
    tidy: Callable[[Row], Row] = dict

    def found_in(self, cells: Sequence[str]) -> dict[str, list[int]]:
        headings = [*map(heading_key, cells)]
        found = {}
        for name, aliases in self.aliases.items():
            if best := next((alias for alias in (name, *aliases) if alias in headings), None):
                found[name] = [index for index, heading in enumerate(headings) if heading == best]
        return found

    def checked(self, header: Sequence[str]) -> dict[str, int]:
        """The index of each column, in a header that lacks, doubles and misspells none."""
        found = self.found_in(header)
        known = {index for indices in found.values() for index in indices}
        wanted = [
            n for n in self.aliases if n not in found and n.isalpha() and len(n) >= LEAST_LETTERS
        ]
        others = (cell for index, cell in enumerate(header) if index not in known)
        for cell, name in product(others, wanted):
            # `channels` and `place2` are columns of their own.
            if OSA.distance(key := heading_key(cell), name) == 1 and key[:-1] != name:
                raise InputError(f"no column is called {cell!r} (did you mean {name!r}?)")
        if lacking := self.lacking(found):
            listed = ", ".join(repr(cell[:40]) for cell in header[:20] if cell.strip())
            raise InputError(f"the header lacks {lacking}; it has {listed or 'nothing'}")
        if twice := [name for name, indices in found.items() if len(indices) > 1]:
            raise InputError(f"two columns are called {twice[0]}; keep one")
        return {name: index for name, (index,) in found.items()}

    def fit(self, cells: Sequence[str]) -> tuple[bool, int]:
        found = self.found_in(cells)
        return not self.lacking(found), len(found)


class Sheet:
    """A table whose header has the columns that are needed."""

    def __init__(self, path: Path, columns: Columns) -> None:
        self._path, self._columns, self._delimiter = path, columns, ""
        if zipfile.is_zipfile(path):
            rows = _best_sheet(path, columns)
        else:
            lines = io.StringIO(read_saved_text(path, MAX_TABLE_BYTES)).readlines()
            self._delimiter = _delimiter(lines, columns)
            rows = _text_cells(path, lines, self._delimiter)
        top = list(islice(rows, MAX_TITLE_ROWS + 1)) or [(1, [])]
        line, header = max(top, key=lambda row: columns.fit(row[1]))
        try:
            self.found = columns.checked(header)
        except InputError as error:
            raise InputError(f"{path}:{line}: {error}") from error
        rows = (row for row in chain(top, rows) if row[0] > line and row[1] != header)
        self._header, self._sample, self._rest = header, list(islice(rows, SAMPLE_ROWS)), rows

    def unread(self) -> list[tuple[str, list[str]]]:
        """The heading of each filled column that is not read, with its cells in the first rows."""
        columns = zip_longest(self._header, *(cells for _, cells in self._sample), fillvalue="")
        return [
            (heading.strip(), [cell.strip() for cell in cells])
            for index, (heading, *cells) in enumerate(columns)
            if index not in self.found.values() and any(map(str.strip, cells))
        ]

    def rows(self, problems: Problems) -> Iterator[tuple[str, Row]]:
        """Each row that has content, once: its file and line, and its filled cells."""
        header, names = self._header, {index: name for name, index in self.found.items()}
        width = max(index for index, cell in enumerate(header) if cell.strip()) + 1
        usual = median_low([len(cells) for _, cells in self._sample] or [0])
        commas = CommaCheck(header, names, [cells for _, cells in self._sample])
        for line, cells in chain(self._sample, self._rest):
            row = {name: cell for index, name in names.items() if (cell := cell_at(cells, index))}
            with problems.at(where := f"{self._path}:{line}"):
                # In a workbook no cell can have slipped, so one past the header is a remark.
                is_longer = len(cells) > max(len(header), usual) and cells[width - 1].strip()
                if self._delimiter and (is_longer or any(map(str.strip, cells[width:]))):
                    raise InputError("more cells than columns; quote one that holds the separator")
                if self._delimiter == ",":
                    commas.check(cells)
                if errors := _EXCEL_ERRORS.intersection(row.values()):
                    raise InputError(f"a cell holds the spreadsheet error {min(errors)}; retype it")
                if row:
                    yield where, self._columns.tidy(row)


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


def _delimiter(lines: Sequence[str], columns: Columns) -> str:
    top = list(islice(filter(str.strip, lines), MAX_TITLE_ROWS + 1)) or [""]

    def fit(delimiter: str) -> tuple[bool, int]:
        rows = (csv.reader([line[:10_000]], delimiter=delimiter) for line in top)
        return max(columns.fit(next(row, [])) for row in rows)

    return max(_DELIMITERS, key=fit)


def _text_cells(path: Path, lines: Sequence[str], delimiter: str) -> Cells:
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
        if delimiter == "," and '"' not in lines[done]:
            cells = lines[done].rstrip("\n").split(",")  # with the spaces that follow commas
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
