"""Kaldi data directories. Tables are joined by id, never by line order."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from espnet_geo.data.audio import Pipe, Source
from espnet_geo.data.utterance import Utterance, clean_text, group_by, parse_times
from espnet_geo.errors import InputError, Problems
from espnet_geo.files import read_text, write_text
from espnet_geo.geo.places import Place, parse_place

TABLES = ("wav.scp", "segments", "text", "utt2spk", "utt2region", "utt2coords")
_SPEED_PREFIX = re.compile(r"^sp\d+(\.\d+)?-")


class Entry(NamedTuple):
    value: str
    where: str


class Table(dict[str, Entry]):
    """The `id value` lines of a file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        problems = Problems()
        for number, line in enumerate(read_text(path).split("\n"), 1):
            if fields := line.strip().split(maxsplit=1):
                key = clean_text(fields[0])
                if key in self:
                    problems.add(f"{path}:{number}: {key} is listed twice; keep one line")
                self[key] = Entry("".join(fields[1:]), f"{path}:{number}")
        problems.raise_if_any()

    def entry_for(self, utterance_id: str) -> Entry:
        """A speed-perturbed copy takes the line of its original when it has none."""
        entry = self.get(utterance_id) or self.get(_SPEED_PREFIX.sub("", utterance_id))
        if entry is None:
            raise InputError(f"has no line in {self.path}; add one")
        return entry


def write_table(path: Path, table: Mapping[str, object]) -> None:
    # Code point order is the byte order of UTF-8, which is Kaldi's under LC_ALL=C.
    write_text(path, "".join(f"{key} {table[key]}".rstrip() + "\n" for key in sorted(table)))


def read_texts(path: Path) -> dict[str, str]:
    return {key: clean_text(entry.value) for key, entry in Table(path).items()}


def _source(value: str) -> Source:
    return Pipe(value[:-1].strip()) if value.endswith("|") else Path(value).absolute()


def read_recordings(wav_scp: Path) -> dict[str, Utterance]:
    """Each recording as one utterance. As in Kaldi, paths start from the current folder."""
    return {
        key: Utterance(key, key, _source(entry.value), origin=entry.where)
        for key, entry in Table(wav_scp).items()
    }


def read_speech(folder: Path, problems: Problems) -> list[Utterance]:
    """The utterances of `wav.scp` and `segments`, without any label."""
    recordings = read_recordings(folder / "wav.scp")
    if not (folder / "segments").exists():
        return list(recordings.values())
    utterances = []
    for key, entry in Table(folder / "segments").items():
        with problems.at(f"{entry.where}: {key}"):
            if len(fields := entry.value.split()) != 3:
                raise InputError("write it as `id recording start end`")
            if (recording := recordings.get(clean_text(fields[0]))) is None:
                raise InputError(f"recording {fields[0]} has no line in wav.scp; add one")
            start, end = parse_times(*fields[1:])
            utterances.append(replace(recording, id=key, start=start, end=end, origin=entry.where))
    return utterances


def place_in(table: Table, utterance_id: str) -> Place:
    entry = table.entry_for(utterance_id)
    try:
        if len(fields := entry.value.replace(", ", " ").split()) != 2:
            raise InputError("write it as `id latitude longitude`")
        return parse_place(*fields)
    except InputError as error:
        raise InputError(f"{entry.where}: {error}") from error


def read_labelled(folder: Path, problems: Problems, with_places: bool = True) -> list[Utterance]:
    speech = read_speech(folder, problems)
    texts, speakers = Table(folder / "text"), Table(folder / "utt2spk")
    places = Table(folder / "utt2coords") if with_places else None
    regions = Table(folder / "utt2region") if (folder / "utt2region").exists() else None
    utterances = []
    for utterance in speech:
        with problems.at(utterance.where):
            speaker = speakers.entry_for(utterance.id)
            if len(speaker.value.split()) != 1:
                raise InputError(f"{speaker.where}: write it as `id speaker`")
            region = "" if regions is None else regions.entry_for(utterance.id).value
            utterances.append(
                replace(
                    utterance,
                    text=clean_text(texts.entry_for(utterance.id).value),
                    speaker=clean_text(speaker.value),
                    place=None if places is None else place_in(places, utterance.id),
                    region=clean_text(region) or utterance.region,
                )
            )
    return utterances


def read_directory(folder: Path, with_places: bool = True) -> list[Utterance]:
    problems = Problems()
    utterances = read_labelled(folder, problems, with_places)
    problems.raise_if_any()
    return utterances


def write_directory(folder: Path, utterances: Collection[Utterance]) -> None:
    by_speaker = group_by(utterances, lambda utterance: utterance.speaker)
    tables: dict[str, Mapping[str, object]] = {
        "wav.scp": {u.recording: u.audio for u in utterances},
        "segments": {
            u.id: f"{u.recording} {u.start:.5f} {-1 if u.end is None else format(u.end, '.5f')}"
            for u in utterances
        },
        "text": {u.id: u.text for u in utterances},
        "utt2spk": {u.id: u.speaker for u in utterances},
        "spk2utt": {who: " ".join(sorted(u.id for u in said)) for who, said in by_speaker.items()},
        "utt2region": {u.id: u.region for u in utterances},
        "utt2coords": {u.id: u.place for u in utterances if u.place},
    }
    for name, table in tables.items():
        write_table(folder / name, table)
