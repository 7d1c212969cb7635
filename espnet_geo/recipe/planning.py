"""What the plans of all stages share."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from espnet_geo.data import kaldi
from espnet_geo.data.audio import files_behind
from espnet_geo.data.provenance import PROVENANCE
from espnet_geo.data.speech import archives_behind

_ALL_TABLES = (*kaldi.SPEECH_TABLES, *kaldi.LABEL_TABLES, PROVENANCE)


def deferred(function: str, *arguments: Any) -> Callable[[], None]:
    """Imported when called, so that a run with nothing to do never loads torch."""
    return lambda: resolve_name(f"espnet_geo.recipe.{function}")(*arguments)


def tables_in(*folders: Path, names: Sequence[str] = _ALL_TABLES) -> list[Path]:
    """utt2spk is always listed, so that a directory that is absent gets noticed."""
    return [
        path
        for folder in folders
        for path in (folder / "utt2spk", *kaldi.table_files(folder, names))
    ]


def speech_files(*folders: Path) -> Iterator[Path]:
    for folder in folders:
        for wav_scp in kaldi.table_files(folder, ["wav.scp"]):
            for recording in kaldi.read_recordings(wav_scp).values():
                yield from files_behind(recording.audio)
        for feats_scp in kaldi.table_files(folder, ["feats.scp"]):
            yield from archives_behind(kaldi.Table(feats_scp).values())
