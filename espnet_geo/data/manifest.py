"""A manifest: a CSV or TSV table with one utterance a row."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from espnet_geo.data.utterance import NO_REGION, Utterance, clean_text, parse_times
from espnet_geo.errors import InputError, Problems
from espnet_geo.files import read_text
from espnet_geo.geo.places import parse_place

SPEECH_COLUMNS = ("audio", "text", "speaker")
PLACE_COLUMNS = ("lat", "lon")
OPTIONAL_COLUMNS = ("region", "start", "end")
_ALIASES = {"latitude": "lat", "longitude": "lon"}
_MAX_TITLE_LINES = 20


def read_manifest(path: Path, problems: Problems, with_places: bool = True) -> list[Utterance]:
    required = SPEECH_COLUMNS + (PLACE_COLUMNS if with_places else ())
    utterances = []
    recordings: dict[Path, str] = {}
    names_by_id: dict[str, str] = {}
    turns: Counter[str] = Counter()
    for line, row in _rows(path, required, problems):
        with problems.at(f"{path}:{line}"):
            name = clean_text(row["speaker"])
            if not name or not row["audio"]:
                raise InputError("fill in both `audio` and `speaker`")
            speaker = name.replace(" ", "_")
            if names_by_id.setdefault(speaker, name) != name:
                raise InputError(
                    f"speakers {names_by_id[speaker]!r} and {name!r} would share an id; rename one"
                )
            audio = (path.parent / row["audio"]).absolute()
            stem = re.sub(r"[^\w.-]", "_", clean_text(audio.stem))
            start, end = parse_times(row.get("start", ""), row.get("end", ""))
            turns[speaker] += 1
            utterances.append(
                Utterance(
                    id=f"{speaker}-{turns[speaker]:06d}",
                    # The number keeps a/int1.wav apart from b/int1.wav.
                    recording=recordings.setdefault(audio, f"{stem}-{len(recordings) + 1}"),
                    audio=audio,
                    start=start,
                    end=end,
                    text=clean_text(row["text"]),
                    speaker=speaker,
                    place=parse_place(row["lat"], row["lon"]) if with_places else None,
                    region=clean_text(row.get("region", "")) or NO_REGION,
                    origin=f"{path}:{line}",
                )
            )
    return utterances


def _find_header(lines: list[str], required: tuple[str, ...]) -> tuple[int, str, list[str]]:
    """The header's line number, its delimiter and its column names."""
    candidates = []
    for number, line in enumerate(lines[:_MAX_TITLE_LINES] or [""], 1):
        for delimiter in "\t;,":
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            names = [clean_text(cell).lower() for cell in cells]
            candidates.append((number, delimiter, [_ALIASES.get(name, name) for name in names]))
    return max(candidates, key=lambda header: len(set(required) & set(header[2])))


def _rows(
    path: Path, required: tuple[str, ...], problems: Problems
) -> Iterator[tuple[int, dict[str, str]]]:
    lines = io.StringIO(read_text(path)).readlines()
    header_line, delimiter, names = _find_header(lines, required)
    if missing := [name for name in required if name not in names]:
        raise InputError(
            f"{path}:{header_line}: the header lacks {', '.join(missing)}; "
            f"it needs {', '.join(required)}"
        )
    if twice := [name for name in required + OPTIONAL_COLUMNS if names.count(name) > 1]:
        raise InputError(f"{path}:{header_line}: two columns are called {twice[0]}; keep one")
    reader = csv.reader(
        lines[header_line:], delimiter=delimiter, skipinitialspace=True, strict=True
    )
    line = header_line + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(names) :]):
                problems.add(
                    f"{path}:{line}: more cells than columns; quote a cell that holds {delimiter!r}"
                )
            elif any(cell.strip() for cell in cells):
                row = {name: cell.strip() for name, cell in zip(names, cells, strict=False)}
                yield line, dict.fromkeys(required, "") | row
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f'{path}:{line}: {error}; put a cell with a " in quotes, and double the "'
        ) from error
