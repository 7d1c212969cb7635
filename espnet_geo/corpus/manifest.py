"""A manifest: a table with one turn a row."""

from collections.abc import Collection
from functools import cache
from pathlib import Path

from espnet_geo.audio.opener import Source
from espnet_geo.corpus import unread
from espnet_geo.corpus.findings import Findings
from espnet_geo.corpus.metadata import SPEAKER_COLUMNS, describe, with_lat
from espnet_geo.errors import InputError
from espnet_geo.formats.pairing import AudioFinder
from espnet_geo.formats.sheets import Columns, Row, Sheet
from espnet_geo.formats.times import parse_times
from espnet_geo.formats.utterance import Utterance
from espnet_geo.text import clean_text

_TIME_HEADINGS = {
    "start": ("start", "starttime", "begin", "begintime", "tmin", "xmin", "onset", "from"),
    "end": ("end", "endtime", "stop", "stoptime", "tmax", "xmax", "to"),
    "offset": ("offset",),  # the start in NeMo's tables, but the end after an onset
    "duration": ("duration", "dur"),
}
# What may follow such a heading, as in ELAN's `Begin Time - ss.msec`.
_IN_SECONDS = ("", "s", "sec", "secs", "seconds", "ssmsec", "hhmmssms", "hhmmss", "mmss")
_IN_MILLISECONDS = ("ms", "msec", "millis", "milliseconds")
_ALIASES = SPEAKER_COLUMNS | {
    "audio": ("audiofile", "audiopath", "wav", "path", "filepath", "file", "filename"),
    "text": ("transcript", "transcription", "sentence", "tekst", "annotation"),
    **{
        name + mark: [heading + unit for heading in headings for unit in units]
        for name, headings in _TIME_HEADINGS.items()
        for mark, units in (("", _IN_SECONDS), ("_ms", _IN_MILLISECONDS))
    },
}
# Speech has about 15.
MOST_LETTERS_A_SECOND = 80


def _time_columns(found: Collection[str]) -> dict[str, str]:
    """The columns that give the start, and the end or the duration, all in one unit."""
    for mark in ("", "_ms"):
        names = [name for name in _TIME_HEADINGS if name + mark in found]
        if "start" in names or "end" in names or "offset" in names:
            start = "start" if "start" in names else "offset"
            end = next((name for name in names if name != start), "")
            roles = {"start": start, "duration" if end == "duration" else "end": end}
            return {role: name + mark for role, name in roles.items() if name in names}
    return {}


def _header_lacks(found: Collection[str]) -> str:
    # Speech with places needs no text, and then each recording may stand for its speaker.
    is_placed = {"lat", "coordinates", "place", "code"} & {*found}
    needed = ["audio"] if is_placed and "text" not in found else ["audio", "text", "speaker"]
    if ("lat" in found or "lon" in found) and "coordinates" not in found:
        needed += ["lat", "lon"]
    lacking = [name for name in needed if name not in found]
    if len(times := _time_columns(found)) == 1:
        lacking.append("end" if "start" in times else "start")
    return ", ".join(lacking)


COLUMNS = Columns(_ALIASES, _header_lacks, with_lat)


def _times(row: Row, columns: dict[str, str]) -> tuple[float, float | None]:
    start, end, duration = (row.get(columns.get(r, ""), "") for r in ("start", "end", "duration"))
    unit = 0.001 if columns["start"].endswith("_ms") else 1.0
    first, last = parse_times(start, end, unit)
    if not end and (duration := duration or (row.get("duration", "") if start else "")):
        last = round(first + parse_times(duration, "", unit)[0], 6)
    if not last or last == first:
        return first, last
    text, seconds = row.get("text", ""), last - first
    if len(text) > MOST_LETTERS_A_SECOND * seconds:
        raise InputError(
            f"{start} to {end or last} is {seconds:.3g} s, too short for its text; "
            "if these are minutes and seconds, write 1:23 for 1.23"
        )
    is_hours = start.count(":") == 2 and first % 60 == last % 60 == 0
    if is_hours and len(text) < MOST_LETTERS_A_SECOND / 2 * seconds / 60:
        raise InputError(
            f"{start} to {end} is {seconds:g} s, too long for its text; a spreadsheet takes 1:23 "
            "for hours and minutes, so give minutes and seconds as 0:01:23, or seconds"
        )
    return first, last


def read_manifest(
    path: Path, audio_dir: Path | None, findings: Findings, with_places: bool = True
) -> list[Utterance]:
    aliases = {name: others for name, others in _ALIASES.items() if with_places or name != "split"}
    columns = COLUMNS._replace(aliases=aliases)
    folder, finder = audio_dir or path.parent, AudioFinder()

    @cache
    def recording(name: str) -> tuple[str, Path]:
        audio = finder.at(folder, name) or (folder / name).absolute()
        return clean_text(audio.stem), audio

    sheet, turns, speaker = Sheet(path, columns), [], cache(clean_text)
    times, findings.unread[path] = _time_columns(sheet.found), sheet.unread()
    if "text" not in sheet.found and (suspects := unread.like_text(findings.unread[path])):
        raise InputError(
            f"{path}: has no `text` column, but {unread.listed(suspects)} may hold the words; "
            "call it `text`, or remove it to train only a locator"
        )
    begun: set[Source | None] = set()
    for where, row in sheet.rows(findings):
        with findings.at(where):
            if "audio" not in row or ("speaker" not in row and "speaker" in sheet.found):
                raise InputError("fill in both `audio` and `speaker`")
            turn = Utterance("", *recording(row["audio"]), text=row.get("text", ""), origin=where)
            own_name = "_".join(Path(row["audio"]).with_suffix("").parts[-2:])
            turn.speaker = speaker(row.get("speaker", own_name))
            turns.append(turn)
            if times:
                with findings.on(turn):
                    if times["start"] not in row and turn.audio in begun:
                        raise InputError("has no start, though it is not its file's first row")
                    begun.add(turn.audio)
                    turn.start, turn.end = _times(row, times)
            with findings.on(turn):
                describe([turn], row)
    if not (times or findings.messages) and (
        suspects := unread.like_times(findings.unread[path], turns)
    ):
        raise InputError(
            f"{path}: {unread.listed(suspects)} may hold times, and each row would take its whole "
            "file; call them `start` and `end` and give seconds, or remove them"
        )
    return turns
