"""Writes turns in each form that a corpus comes in, for the tests and the benchmark.

ELAN, Praat and Excel files are written by their own libraries. The GCND form follows the corpus's
documented format, with invented names.
"""

import csv
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from xml.sax.saxutils import escape

import openpyxl
import pympi
from praatio import textgrid

from espnet_geo.formats.srt import timestamp
from espnet_geo.formats.utterance import Utterance
from espnet_geo.grouping import group_by

SECRET_NAME = "Quirinus Zwartepoorte"
# Puts a recording's audio at a path.
AudioWriter = Callable[[Utterance, Path], object]


def write_rows(path: Path, rows: Iterable[Sequence[object]]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(list(row))
        book.save(path)
    else:
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)
    return path


def _recordings(turns: Iterable[Utterance]) -> Iterable[tuple[str, list[Utterance]]]:
    return group_by(turns, lambda turn: turn.recording).items()


def _write_tables(folder: Path, turns: Sequence[Utterance]) -> None:
    speakers = {turn.speaker: turn.place_name for turn in turns}
    write_rows(folder / "speakers.csv", [("speaker", "place"), *speakers.items()])
    places = {(turn.place_name, *turn.known_place, turn.region) for turn in turns}
    write_rows(folder / "places.csv", [("name", "lat", "lon", "region"), *sorted(places)])


def write_manifest(path: Path, turns: Sequence[Utterance], put_audio: AudioWriter) -> Path:
    for name, group in _recordings(turns):
        put_audio(group[0], path.with_name(f"{name}.wav"))
    header = ("audio", "text", "speaker", "lat", "lon", "region", "place", "start", "end")
    rows = [
        (
            f"{u.recording}.wav",
            u.text,
            u.speaker,
            *u.known_place,
            u.region,
            u.place_name,
            u.start,
            u.end,
        )
        for u in turns
    ]
    return write_rows(path, [header, *rows])


def write_elan(folder: Path, turns: Sequence[Utterance], put_audio: AudioWriter) -> Path:
    _write_tables(folder, turns)
    for name, group in _recordings(turns):
        put_audio(group[0], folder / f"{name}.wav")
        eaf = pympi.Elan.Eaf()
        eaf.add_linked_file(f"file:///C:/Users/x/{name}.wav", f"./{name}.wav", "audio/x-wav")
        for speaker, own in group_by(group, lambda turn: turn.speaker).items():
            eaf.add_tier(tier := f"tx@{speaker}", part=speaker)
            for u in own:
                eaf.add_annotation(tier, round(1000 * u.start), round(1000 * (u.end or 0)), u.text)
        eaf.to_file(folder / f"{name}.eaf", pretty=True)
    return folder


def write_textgrids(folder: Path, turns: Sequence[Utterance], put_audio: AudioWriter) -> Path:
    _write_tables(folder, turns)
    for name, group in _recordings(turns):
        put_audio(group[0], folder / f"{name}.wav")
        grid, end = textgrid.Textgrid(), max(turn.end or 0 for turn in group)
        for speaker, own in group_by(group, lambda turn: turn.speaker).items():
            entries = [(u.start, u.end, u.text) for u in own]
            grid.addTier(textgrid.IntervalTier(speaker, entries, 0, end))
        grid.save(str(folder / f"{name}.TextGrid"), "long_textgrid", includeBlankSpaces=True)
    return folder


def _plaats(name: str, lat: float, lon: float, region: str) -> str:
    french = region == "Frans-Vlaams"
    rough = "West-Vlaams" if french else escape(region.replace(">", " > "))
    return (
        f"<plaats><dialectgebied><dialectgebied_ruw><label>{rough}</label></dialectgebied_ruw>"
        f"<label>{'Frans-Vlaanderen' if french else 'Kern'}</label></dialectgebied>"
        f"<latitude>{lat}</latitude><longitude>{lon}</longitude><naam>{name}</naam></plaats>"
    )


def _speech(turn: Utterance, word_detail: str) -> str:
    def layers(text: str) -> str:
        light = f'<t class="lightNormalization">{escape(text.replace("ij", "ie"))}</t>'
        return light + f'<t class="heavyNormalization">{escape(text)}</t>' * (not turn.interviewer)

    words = "".join(f"<w>{layers(word)}{word_detail}</w>" for word in turn.text.split())
    return (
        f'<speech tag="{"interviewer" if turn.interviewer else "spreker"}" '
        f'speaker="{turn.speaker}" begintime="{timestamp(turn.start, ".")}" '
        f'endtime="{timestamp(turn.end or 0, ".")}">{layers(turn.text)}<utt>{words}</utt>'
        f"<foreign-data><naam>{SECRET_NAME}</naam></foreign-data></speech>\n"
    )


def write_gcnd(
    folder: Path, turns: Sequence[Utterance], put_audio: AudioWriter, word_detail: str = ""
) -> Path:
    (folder / "folia").mkdir(parents=True, exist_ok=True)
    for number, (name, group) in enumerate(_recordings(turns), 1):
        put_audio(group[0], folder / (audio := f"{name}/audio/{name}.mp3"))
        place = _plaats(group[0].place_name, *group[0].known_place, group[0].region)
        (folder / "folia" / f"gcnd.{number}.folia.xml").write_text(
            '<?xml version="1.0" encoding="UTF-8"?>\n<FoLiA xmlns="http://ilk.uvt.nl/folia">\n'
            "<metadata><foreign-data>"
            '<gcnd_transcriptie_metadata xmlns="http://gcnd.ivdnt.org/metadata"><transcriptie>\n'
            f"<opname><bestand><naam>{name}.mp3</naam><pad>{audio}</pad></bestand>\n"
            f"<opname__persoon><persoon><voornaam>{SECRET_NAME}</voornaam>"
            f"{_plaats('Geboortedorp', 53.2, 6.5, 'Gronings')}</persoon></opname__persoon>\n"
            f"<opname_code>{name}</opname_code>{place}</opname>\n"
            "</transcriptie></gcnd_transcriptie_metadata></foreign-data></metadata>\n"
            f"{''.join(_speech(turn, word_detail) for turn in group)}</FoLiA>\n",
            encoding="utf-8",
        )
    return folder
