"""Kaldi data directories. Tables are joined by id, never by line order."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from pathlib import Path
from sys import intern

from espnet_geo.audio.opener import Pipe, Source
from espnet_geo.errors import InputError, Problems
from espnet_geo.files import read_text, write_text
from espnet_geo.formats.times import parse_times
from espnet_geo.formats.utterance import NO_REGION, SET_NAMES, SETS, SPEED_PREFIX, Utterance
from espnet_geo.geo.notation import parse_place
from espnet_geo.geo.places import Place
from espnet_geo.grouping import group_by
from espnet_geo.text import clean_text

SPEECH_TABLES = ("wav.scp", "segments", "feats.scp", "utt2dur")
LABEL_TABLES = ("text", "utt2spk", "utt2region", "utt2coords", "utt2place", "utt2set")


class Table(dict[str, str]):
    """The `id value` lines of a file."""

    def __init__(self, path: Path, problems: Problems | None = None) -> None:
        self.path = path
        self._lines: dict[str, int] = {}
        found = problems or Problems()
        for number, line in enumerate(read_text(path).split("\n"), 1):
            if fields := line.split(maxsplit=1):
                key = intern(fields[0] if fields[0].isascii() else clean_text(fields[0]))
                if key in self:
                    with found.at(f"{path}:{number}"):
                        raise InputError(f"{key} is listed twice; keep one line")
                self[key], self._lines[key] = "".join(fields[1:]).rstrip(), number
        if problems is None:
            found.raise_if_any()

    def where(self, key: str) -> str:
        return f"{self.path}:{self._lines[self._key_for(key)]}"

    def value_for(self, utterance_id: str) -> str:
        return self[self._key_for(utterance_id)]

    def _key_for(self, utterance_id: str) -> str:
        """A speed-perturbed copy takes the line of its original when it has none."""
        key = utterance_id if utterance_id in self else SPEED_PREFIX.sub("", utterance_id)
        if key not in self:
            raise InputError(f"has no line in {self.path}; add one")
        return key


def table_files(folder: Path, names: Collection[str] = SPEECH_TABLES + LABEL_TABLES) -> list[Path]:
    return [path for name in names if (path := folder / name).exists()]


def is_directory(folder: Path) -> bool:
    return bool(table_files(folder, ("wav.scp", "feats.scp")))


def split_folders(source: Path) -> dict[str, Path]:
    """The directories of a corpus that its owner has split. `dev` may be absent."""
    folders: dict[str, Path] = {}
    for name, subset in SET_NAMES.items():
        if is_directory(source / name) and folders.setdefault(subset, source / name).name != name:
            raise InputError(
                f"{source}: {folders[subset].name} and {name} are both its {subset} set"
            )
    return folders if {"train", "test"} <= folders.keys() else {}


def write_table(path: Path, table: Mapping[str, object]) -> None:
    # Code point order is the byte order of UTF-8, which is Kaldi's under LC_ALL=C.
    write_text(path, "".join(f"{key} {table[key]}".rstrip() + "\n" for key in sorted(table)))


def read_texts(path: Path) -> dict[str, str]:
    return {key: clean_text(value) for key, value in Table(path).items()}


def _source(value: str) -> Source:
    return Pipe(value[:-1].strip()) if value.endswith("|") else Path(value).absolute()


def read_recordings(wav_scp: Path, problems: Problems | None = None) -> dict[str, Utterance]:
    """Each recording as one utterance. As in Kaldi, paths start from the current folder."""
    table = Table(wav_scp, problems)
    return {key: Utterance(key, key, _source(table[key]), origin=table.where(key)) for key in table}


def _read_audio(folder: Path, problems: Problems) -> list[Utterance]:
    recordings = read_recordings(folder / "wav.scp", problems)
    if not (folder / "segments").exists():
        return list(recordings.values())
    utterances, segments = [], Table(folder / "segments", problems)
    for key, value in segments.items():
        origin = segments.where(key)
        with problems.at(f"{origin}: {key}"):
            if len(fields := value.split()) != 3:
                raise InputError("write it as `id recording start end`")
            if (whole := recordings.get(clean_text(fields[0]))) is None:
                raise InputError(f"recording {fields[0]} has no line in wav.scp; add one")
            times = parse_times(fields[1], fields[2])
            utterances.append(Utterance(key, whole.recording, whole.audio, *times, origin=origin))
    return utterances


def read_speech(folder: Path, problems: Problems) -> list[Utterance]:
    """The utterances of `wav.scp`, `segments` and `feats.scp`, without any label."""
    if not (folder / "feats.scp").exists():
        return _read_audio(folder, problems)
    features = Table(folder / "feats.scp", problems)
    if (folder / "wav.scp").exists():
        utterances = _read_audio(folder, problems)
    else:
        utterances = [Utterance(key, key, None, origin=features.where(key)) for key in features]
    timed = not (folder / "wav.scp").exists() and (folder / "utt2dur").exists()
    durations = Table(folder / "utt2dur", problems) if timed else None
    for utterance in utterances:
        with problems.at(utterance.where):
            if (entry := features.get(utterance.id)) is None:
                raise InputError(f"has no line in {features.path}; add one, or remove that file")
            utterance.features = entry if entry.endswith("|") else str(Path(entry).absolute())
            if durations:
                utterance.end = parse_times("", durations.value_for(utterance.id))[1]
    return utterances


@lru_cache(4096)
def _place(value: str) -> Place:
    if len(fields := value.replace(", ", " ").split()) != 2:
        raise InputError("write it as `id latitude longitude`")
    return parse_place(*fields)


def place_in(table: Table, utterance_id: str) -> Place:
    value = table.value_for(utterance_id)
    try:
        return _place(value)
    except InputError as error:
        raise InputError(f"{table.where(utterance_id)}: {error}") from error


def places_in(folder: Path) -> set[Place]:
    table = Table(folder / "utt2coords")
    return {place_in(table, key) for key in table}


def _label(utterance: Utterance, table: Table, name: str) -> None:
    if name == "utt2coords":
        utterance.place = place_in(table, utterance.id)
        return
    value = intern(clean_text(table.value_for(utterance.id)))
    match name:
        case "text":
            utterance.text = value
        case "utt2spk" if len(value.split()) == 1:
            utterance.speaker = value
            if utterance.audio is None:
                utterance.recording = value
        case "utt2region":
            utterance.region = value or NO_REGION
        case "utt2place":
            utterance.place_name = value
        case "utt2set" if value in SETS:
            utterance.subset = value
        case _:
            form = "speaker" if name == "utt2spk" else "|".join(SETS)
            raise InputError(f"{table.where(utterance.id)}: write it as `id {form}`")


def read_labelled(folder: Path, problems: Problems, with_places: bool = True) -> list[Utterance]:
    """An utterance with a faulty line is reported and left out."""
    utterances = {u.id: u for u in read_speech(folder, problems)}
    is_placed = with_places and table_files(folder, ("utt2coords", "utt2place"))
    required, faulty = ("utt2spk",) if is_placed else ("text", "utt2spk"), set()
    for name in LABEL_TABLES if with_places else ("text", "utt2spk"):
        if name in required or (folder / name).exists():
            table = Table(folder / name, problems)
            for utterance in utterances.values():
                try:
                    _label(utterance, table, name)
                except InputError as error:
                    faulty.add(utterance.id)
                    with problems.at(utterance.where):
                        raise error
    return [utterance for key, utterance in utterances.items() if key not in faulty]


def read_directory(folder: Path, with_places: bool = True) -> list[Utterance]:
    problems = Problems()
    utterances = read_labelled(folder, problems, with_places)
    problems.raise_if_any()
    return utterances


def write_directory(folder: Path, utterances: Collection[Utterance]) -> None:
    """A table that would say nothing is not written."""
    by_speaker = group_by(utterances, lambda utterance: utterance.speaker)
    ids = {who: " ".join(sorted(u.id for u in group)) for who, group in by_speaker.items()}
    write_table(folder / "spk2utt", ids)
    columns = {
        "text": "text",
        "utt2spk": "speaker",
        "utt2region": "region",
        "utt2coords": "place",
        "utt2place": "place_name",
        "utt2set": "subset",
    }
    for name, column in columns.items():
        table = {u.id: getattr(u, column) or "" for u in utterances}
        if name == "text" or any(table.values()):
            write_table(folder / name, table)
    if all(u.features for u in utterances):
        write_table(folder / "feats.scp", {u.id: u.features for u in utterances})
    if all(u.audio for u in utterances):
        spans = {u.id: f"{u.recording} {u.start:.5f} {u.start + u.seconds:.5f}" for u in utterances}
        write_table(folder / "segments", spans)
        write_table(folder / "wav.scp", {u.recording: u.audio for u in utterances})
    else:
        write_table(folder / "utt2dur", {u.id: f"{u.seconds:.5f}" for u in utterances})
