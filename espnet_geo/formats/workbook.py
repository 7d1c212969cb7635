"""The cells of a workbook, as text."""

import datetime
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from espnet_geo.errors import InputError, first_line
from espnet_geo.files import refuse_large
from espnet_geo.formats.xml import NO_ENTITIES

MAX_TABLE_BYTES = 1_000_000_000
MAX_SHEET_CELLS = 50_000_000
_CORNER = re.compile(rb'dimension ref="\w+:([A-Z]{1,3})(\d+)"')
_ERROR_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d+)"[^>]* t="e".{,999}?<v>(#[^<]+)')
_UNCALCULATED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d+)"(?: s="\d+")?><f>[^<]*</f><v ?/?>(?=<)')

# Rows that have content, with their numbers.
Cells = Iterator[tuple[int, Sequence[str]]]
# By row number, then by column from 0.
Errors = dict[int, dict[int, str]]


def read_workbook(path: Path) -> dict[str, Cells]:
    try:
        errors = _inspect(path)
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        merged = path.suffix.lower() != ".ods"
        return {
            title: _cells(book.get_sheet_by_name(title, load_merged_cells=merged), errors[number])
            for number, title in enumerate(book.sheet_names, 1)
        }
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: cannot be read as a workbook: {first_line(error)}") from error


def _column(letters: bytes) -> int:
    return sum((letter - 64) * int(26**n) for n, letter in enumerate(letters[::-1])) - 1


def _inspect(path: Path) -> dict[int, Errors]:
    """Refuse what would swell. Find each sheet's error cells, which calamine leaves empty."""
    errors: dict[int, Errors] = defaultdict(lambda: defaultdict(dict))
    with zipfile.ZipFile(path) as archive:
        refuse_large(path, sum(part.file_size for part in archive.infolist()), MAX_TABLE_BYTES)
        for name in (name for name in archive.namelist() if name.endswith(".xml")):
            xml, sheet = archive.read(name), errors[int(re.sub(r"\D", "", name) or 0)]
            if b"<!ENTITY" in xml:
                raise InputError(f"{path}: {NO_ENTITIES}")
            # A sheet is read as a full rectangle, which one stray cell can make huge.
            corner = _CORNER.search(xml, endpos=4096)
            if corner and _column(corner[1]) * int(corner[2]) > MAX_SHEET_CELLS:
                last = (corner[1] + corner[2]).decode()
                raise InputError(f"{path}: a sheet reaches to {last}; delete the stray cells")
            for letters, row, error in _ERROR_CELL.findall(xml) if b' t="e"' in xml else ():
                sheet[int(row)][_column(letters)] = error.decode()
            for letters, row in _UNCALCULATED_CELL.findall(xml) if b"<f>" in xml else ():
                sheet[int(row)][_column(letters)] = "#VALUE!"
    return errors


def _cells(sheet: CalamineSheet, errors: Errors) -> Cells:
    # A cell that is merged downwards holds for each of its rows.
    continued = defaultdict(list)
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        for number in range(top + 2, min(bottom + 2, sheet.total_height + 2)):
            continued[number].append(column)
    margin, above = [""] * (sheet.start[1] if sheet.start else 0), list[str]()
    for number, row in enumerate(sheet.iter_rows() if sheet.height else (), 1):
        cells = [*margin, *map(_text, row)]
        columns = continued.get(number, ())
        filled = {column: "".join(above[column : column + 1]) for column in columns}
        for column, text in (filled | errors.get(number, {})).items():
            if column < len(cells):
                cells[column] = cells[column] or text
        above = cells
        if any(row):
            yield number, cells


def _text(value: object) -> str:
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    # A workbook keeps speaker 13 as 13.0.
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
