"""A manifest: a table with one turn a row."""

from collections.abc import Collection
from functools import cache
from pathlib import Path

from espnet_geo.corpus.findings import Findings
from espnet_geo.corpus.metadata import SPEAKER_COLUMNS, describe
from espnet_geo.errors import InputError
from espnet_geo.formats.pairing import AudioFinder
from espnet_geo.formats.sheets import SUSPECT, Columns, read_rows
from espnet_geo.formats.utterance import Utterance, parse_times
from espnet_geo.text import clean_text

_ALIASES = SPEAKER_COLUMNS | {
    "audio": ("audiofile", "audiopath", "wav", "path", "file", "filename"),
    "text": ("transcript", "transcription", "sentence", "tekst"),
    "start": ("starttime", "begin", "begintime", "starts", "startsec", "tmin", "onset", "offset"),
    "end": ("endtime", "stop", "ends", "endsec", "tmax"),
    "duration": ("dur",),
}


def _header_lacks(found: Collection[str]) -> str:
    needed = ["audio", "text", "speaker"]
    by_duration = "end" not in found and "start" in found and "duration" in found
    for pair in (("lat", "lon"), ("start", "duration" if by_duration else "end")):
        needed += pair if any(name in found for name in pair) else ()
    return ", ".join(name for name in needed if name not in found)


COLUMNS = Columns(_ALIASES, _header_lacks, "^(start|begin|end|stop|xmin|from$)|time")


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

    turns, speaker, untimed = [], cache(clean_text), set()
    for where, row in read_rows(path, columns, findings):
        with findings.at(where):
            if "audio" not in row or "speaker" not in row:
                raise InputError("fill in both `audio` and `speaker`")
            turn = Utterance("", *recording(row["audio"]), text=row.get("text", ""), origin=where)
            turn.speaker = speaker(row["speaker"])
            turns.append(turn)
            with findings.on(turn):
                turn.start, turn.end = parse_times(row.get("start", ""), row.get("end", ""))
                if "start" in row and "end" not in row and "duration" in row:
                    turn.end = round(turn.start + parse_times(row["duration"], "")[0], 6)
                if SUSPECT in row and not row.keys() & {"start", "end"}:
                    if turn.audio in untimed:
                        raise InputError(
                            "takes the whole of a file that another row takes too; "
                            "call the columns with times `start` and `end`, and give seconds"
                        )
                    untimed.add(turn.audio)
            with findings.on(turn):
                describe([turn], row)
    return turns
