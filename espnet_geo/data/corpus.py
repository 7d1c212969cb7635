"""Any supported corpus, read, checked, and brought to 16 kHz mono."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from espnet_geo.data import kaldi
from espnet_geo.data.audio import SAMPLE_RATE, clip_end, convert, open_audio, seconds_of
from espnet_geo.data.manifest import read_manifest
from espnet_geo.data.split import SETS
from espnet_geo.data.utterance import Utterance, group_by
from espnet_geo.errors import InputError, Problems
from espnet_geo.files import replacing
from espnet_geo.geo.places import refuse_swapped, typical_area
from espnet_geo.progress import progress

# In wav.scp, a name with a space or a shell character could be taken for something else.
_PLAIN_PATH = re.compile(r"[\w/.+@-]+\.(wav|flac)", re.IGNORECASE)


def own_split(source: Path) -> dict[str, Path]:
    """The Kaldi directories of a corpus that its owner has already split."""
    folders = {name: source / name for name in SETS}
    return folders if all(folder.is_dir() for folder in folders.values()) else {}


def table_files(source: Path) -> list[Path]:
    """The files that describe the corpus."""
    if not source.is_dir():
        return [source]
    folders = own_split(source).values() or [source]
    return [path for folder in folders for name in kaldi.TABLES if (path := folder / name).exists()]


def read_corpus(source: Path, problems: Problems, with_places: bool = True) -> list[Utterance]:
    """A manifest, a Kaldi directory, or a folder with `train`, `dev` and `test` ones."""
    if not source.is_dir():
        return read_manifest(source, problems, with_places)
    folders = own_split(source).values() or [source]
    return [u for folder in folders for u in kaldi.read_labelled(folder, problems, with_places)]


def import_corpus(source: Path, audio_dir: Path, with_places: bool = True) -> list[Utterance]:
    """Check everything in one report. Audio that is not 16 kHz mono goes into `audio_dir`."""
    problems = Problems()
    utterances = read_corpus(source, problems, with_places)
    _check_ids(utterances, problems)
    if with_places and utterances:
        _check_swaps(utterances, problems)
    imported = []
    recordings = group_by(utterances, lambda utterance: utterance.recording)
    for stretches in progress("recordings", recordings.values()):
        with problems.at(stretches[0].where):
            imported += _import_recording(stretches, audio_dir, problems)
    problems.raise_if_any()
    if not imported:
        raise InputError(f"{source}: holds no utterance")
    return imported


def _check_ids(utterances: Iterable[Utterance], problems: Problems) -> None:
    by_id: dict[str, Utterance] = {}
    by_recording: dict[str, Utterance] = {}
    for utterance in utterances:
        if (first := by_id.setdefault(utterance.id, utterance)) is not utterance:
            problems.add(f"{utterance.where}: {first.origin} has the same id; rename one")
        elif (
            first := by_recording.setdefault(utterance.recording, utterance)
        ).audio != utterance.audio:
            problems.add(f"{utterance.where}: {first.origin} has other audio as {first.recording}")


def _check_swaps(utterances: Collection[Utterance], problems: Problems) -> None:
    at_place = {utterance.known_place: utterance for utterance in utterances}
    middle, reach_km = typical_area(at_place)
    for place, utterance in at_place.items():
        with problems.at(utterance.where):
            refuse_swapped(place, middle, reach_km)


def _import_recording(
    stretches: list[Utterance], audio_dir: Path, problems: Problems
) -> list[Utterance]:
    audio, recording = stretches[0].audio, stretches[0].recording
    with open_audio(audio) as sound:
        duration = seconds_of(sound)
        ready = (sound.samplerate, sound.channels) == (SAMPLE_RATE, 1)
        if not (ready and isinstance(audio, Path) and _PLAIN_PATH.fullmatch(str(audio))):
            audio = audio_dir.absolute() / f"{quote(recording, safe='')}.flac"
            with replacing(audio) as scratch:
                convert(sound, scratch)
    imported = []
    for utterance in stretches:
        with problems.at(utterance.where):
            end = clip_end(utterance.start, utterance.end, duration)
            if end == utterance.start:
                raise InputError(f"starts and ends at {end:g} s; mend the times or remove it")
            imported.append(replace(utterance, audio=audio, end=end))
    return imported
