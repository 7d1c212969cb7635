"""The output folder: names, work in progress, and never writing over what a person made."""

import json
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any, Self

from espnet_geo.corpus import drafts
from espnet_geo.files import locked, read_json, short_digest, write_text
from espnet_geo.formats.readers import read_annotations
from espnet_geo.text import clean_text
from espnet_geo.transcription.inputs import Recording

_digest = partial(short_digest, letters=drafts.DIGEST_LETTERS)

log = logging.getLogger(__name__)


class OutputFolder:
    def __init__(self, path: Path) -> None:
        self.path, self._state = path, path / drafts.STATE
        self.scratch = self._state / "scratch"
        index = self._state / drafts.NAMES
        # By name: the audio's path and size.
        self.names: dict[str, tuple[str, int]] = read_json(index) if index.exists() else {}

    @classmethod
    @contextmanager
    def owned(cls, path: Path) -> Iterator[Self]:
        (path / drafts.STATE).mkdir(parents=True, exist_ok=True)
        with locked(path / drafts.STATE, "--output_dir"):
            folder = cls(Path(os.path.abspath(path)))
            shutil.rmtree(folder.scratch, ignore_errors=True)  # left by a kill
            folder.scratch.mkdir()
            yield folder

    def name_for(self, recording: Recording) -> str:
        """The same in every run, and for no two recordings alike."""
        audio, size = str(recording.audio), recording.audio.stat().st_size
        if known := [name for name, (owner, _) in self.names.items() if owner == audio]:
            return known[0]
        plain, taken = recording.name, {name.casefold(): name for name in self.names}
        choices = chain(
            (plain, recording.audio.parent.name / plain, f"{plain}{recording.audio.suffix}"),
            (f"{plain}-{number}" for number in count(2)),
        )
        if self._is_twin(recording):
            choices = chain([f"{plain}{recording.audio.suffix}"], choices)
        for name in (clean_text(str(choice)) for choice in choices):
            name = taken.get(name.casefold(), name)
            owner, owners_size = self.names.get(name, ("", size))
            if not os.path.exists(owner) and owners_size == size:  # free, or this one has moved
                break
        self.names[name] = audio, size
        write_text(self._state / drafts.NAMES, json.dumps(self.names))
        return name

    def _is_twin(self, recording: Recording) -> bool:
        """Whether a file that differs only in its suffix has the plain name."""
        owner, _ = self.names.get(str(recording.name), ("/none", 0))
        return os.path.exists(owner) and Path(owner).parent == recording.audio.parent

    def _record(self, kind: str, name: str) -> Path:
        return drafts.record_path(self._state, kind, name)

    def progress(self, name: str) -> dict[str, Any]:
        return read_json(path) if (path := self._record("progress", name)).exists() else {}

    def record_earlier_drafts(self, name: str) -> None:
        """Complete a record that has only the last draft, before that is superseded too."""
        if (progress := self.progress(name)) and drafts.EARLIER not in progress:
            paths = drafts.superseded(self.path, name)
            edited = chain.from_iterable(map(read_annotations, paths))
            digests = set(chain.from_iterable(map(drafts.inherited_drafts, edited)))
            self.keep_progress(name, progress | {drafts.EARLIER: sorted(digests)})

    def keep_progress(self, name: str, progress: dict[str, Any]) -> None:
        write_text(self._record("progress", name), json.dumps(progress))

    def _digests(self, path: Path) -> list[str]:
        """Of all that was ever written to that path from here."""
        record = self._record("written", os.path.relpath(path, self.path))
        return list(read_json(record)["digests"]) if record.exists() else []

    def is_output(self, path: Path) -> bool:
        return bool(self._digests(path))

    def write(self, name: str, suffix: str, text: str) -> Path:
        """Under the next free name, if a person has made or edited the file that is there."""
        new = _digest(text.encode())
        for mark in drafts.draft_marks():
            digests = self._digests(path := self.path / f"{name}{mark}{suffix}")
            if not os.path.lexists(path):
                break
            there = _digest(path.read_bytes()) if path.is_file() else None
            if there == new or (there not in digests and new in digests):
                return path  # there is nothing new to tell its editor
            if there in digests:
                break
        if mark:
            log.warning(f"{name}{suffix} is yours and stays as it is; the new one is {path.name}")
        # The record comes first, so that a kill between the two leaves no file unclaimed.
        record = self._record("written", os.path.relpath(path, self.path))
        write_text(record, json.dumps({"digests": sorted({*digests, new})}))
        write_text(path, text)
        return path
