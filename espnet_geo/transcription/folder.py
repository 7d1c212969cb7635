"""The output folder: work in progress, and never writing over what a person made."""

import json
import logging
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, Self

from espnet_geo.audio.opener import Media
from espnet_geo.audio.reading import convert_to_flac, plays_in_browsers
from espnet_geo.corpus import drafts
from espnet_geo.errors import InputError
from espnet_geo.files import copy_file, locked, read_state, replacing, short_digest, write_text
from espnet_geo.formats.readers import read_annotations
from espnet_geo.transcription.inputs import Recording
from espnet_geo.transcription.interview import LOCATED
from espnet_geo.transcription.names import Names
from espnet_geo.transcription.options import FORMATS

_digest = partial(short_digest, letters=drafts.DIGEST_LETTERS)
Progress = dict[str, Any]

log = logging.getLogger(__name__)


def sha256_in(progress: Progress) -> str | None:
    """Of the audio that it is about."""
    sha256: str | None = progress.get("interview", {}).get("made_with", {}).get("audio_sha256")
    return sha256


class OutputFolder:
    def __init__(self, path: Path) -> None:
        self.path, self._state = path, path / drafts.STATE
        self.scratch = self._state / "scratch"
        self._names = Names(self._state / drafts.NAMES, self._sha256_of)
        if not self._names.owners:
            self._names.owners.update(self._names_in_progress())

    @classmethod
    @contextmanager
    def owned(cls, path: Path) -> Iterator[Self]:
        (path / drafts.STATE).mkdir(parents=True, exist_ok=True)
        with locked(path / drafts.STATE, "--output_dir"):
            folder = cls(Path(os.path.abspath(path)))
            shutil.rmtree(folder.scratch, ignore_errors=True)  # left by a kill
            folder.scratch.mkdir()
            yield folder

    def _names_in_progress(self) -> Iterator[tuple[str, tuple[str, int]]]:
        """For an index that a crash has emptied."""
        for progress in map(read_state, sorted(self._state.glob("progress/[!.]*"))):
            if interview := progress.get("interview"):
                yield interview["name"], (interview["audio"], progress["key"][1][0])

    def _sha256_of(self, name: str) -> str | None:
        """None only if nothing is left of what was transcribed under that name."""
        return sha256_in(self.progress(name)) or ("unknown" if self.outputs(name) else None)

    def name(self, recordings: Sequence[Recording]) -> None:
        """A renamed recording takes its progress along, and leaves only what a person edited."""
        for name, earlier in self._names.assign(recordings).items():
            self.keep_progress(name, self.progress(earlier))
            for path in filter(self._is_untouched, self.outputs(earlier)):
                path.unlink()
            self._forget(earlier)

    def _forget(self, name: str) -> None:
        """All but which texts were drafts, as an edited file may still hold some."""
        self.playable(name).unlink(missing_ok=True)
        self.keep_progress(name, {drafts.EARLIER: sorted(drafts.drafts_in(self.progress(name)))})

    def finished(self, present: Collection[str]) -> Iterator[Progress]:
        """Of those that are `present`, and of earlier runs' recordings that still have outputs."""
        for name, (audio, _) in sorted(self._names.owners.items()):
            if not (progress := self.progress(name)).get("done"):
                continue
            is_located = progress["interview"]["made_with"].get("task") == LOCATED
            if name in present or self.outputs(name) or (is_located and os.path.exists(audio)):
                yield progress
            elif not os.path.exists(audio):
                self._forget(name)

    def progress(self, name: str) -> Progress:
        return read_state(drafts.record_path(self._state, "progress", name))

    def keep_progress(self, name: str, progress: Progress) -> None:
        write_text(drafts.record_path(self._state, "progress", name), json.dumps(progress))

    def progress_with_drafts(self, name: str) -> Progress:
        """Completed from the files, where it was lost or knows only the last draft."""
        if drafts.EARLIER in (progress := self.progress(name)):
            return progress
        last = read_state(self.path / f"{name}.json") if not progress else {}
        digests = drafts.drafts_in({"interview": last} if "made_with" in last else {})
        edited = drafts.superseded(self.path, name)
        if not (progress or digests):
            edited = iter(self.outputs(name, (".eaf", ".TextGrid")))
        for path in filter(drafts.is_output, edited):
            with suppress(InputError):  # nothing is learnt from such a file either
                digests.update(*map(drafts.inherited_drafts, read_annotations(path)))
        return progress | {drafts.EARLIER: sorted(digests)}

    def _versions(self, name: str, suffix: str) -> Iterator[Path]:
        return (self.path / f"{name}{mark}{suffix}" for mark in drafts.draft_marks())

    def outputs(self, name: str, suffixes: Iterable[str] = FORMATS.values()) -> list[Path]:
        """The files written under that name that are still there, edited or not."""
        paths = []
        for suffix in suffixes:
            first = next(versions := self._versions(name, suffix))
            paths += [first, *takewhile(self._digests, versions)]
        return [path for path in paths if path.exists() and self._digests(path)]

    @property
    def has_transcripts(self) -> bool:
        return any(map(self.outputs, self._names.owners))

    def playable(self, name: str) -> Path:
        """Where the page finds the sound of a recording that browsers cannot play."""
        return drafts.record_path(self._state, "playable", name).with_suffix(".flac")

    def keep_playable(self, name: str, audio: Path, channel: int | None) -> None:
        target = self.playable(name)
        if not channel and plays_in_browsers(Media(audio)):
            target.unlink(missing_ok=True)
        elif not target.exists():
            with replacing(target) as scratch:
                convert_to_flac(audio, scratch, channel)

    def set_aside(self, name: str, sha256: str) -> None:
        """Keep a copy of the outputs of a recording that another has replaced."""
        if outputs := self.outputs(name):
            folder = self._state / "replaced" / sha256
            for path in outputs:
                copy_file(path, folder / path.name)
            log.warning(f"{name}: the recording has changed; its earlier files are in {folder}")

    def _digests(self, path: Path) -> list[str]:
        """Of all that was ever written to that path from here."""
        return list(read_state(drafts.written_record(self._state, path)).get("digests", []))

    def _is_untouched(self, path: Path) -> bool:
        return path.is_file() and _digest(path.read_bytes()) in self._digests(path)

    def write(self, name: str, suffix: str, text: str, audio: object = None) -> Path:
        """Under the next free name, if a person has made or edited the file that is there.

        `audio` is the size, SHA-256 and seconds of the recording.
        """
        new, versions = _digest(text.encode()), self._versions(name, suffix)
        for path in versions:
            digests = self._digests(path)
            there = _digest(path.read_bytes()) if path.is_file() else None
            if not os.path.lexists(path) or there in (new, *digests):
                self._write(path, text, {"digests": sorted({*digests, new}), "audio": audio})
                break
            if new in digests:
                break  # there is nothing new to tell its editor
        for stale in filter(self._is_untouched, takewhile(self._digests, versions)):
            stale.unlink()
        if path.name != Path(f"{name}{suffix}").name:
            log.warning(f"{name}{suffix} is yours and stays as it is; the new one is {path.name}")
        return path

    def _write(self, path: Path, text: str, facts: dict[str, object]) -> None:
        # The record comes first, so that a kill between the two leaves no file unclaimed.
        for target, content in (
            (drafts.written_record(self._state, path), json.dumps(facts)),
            (path, text),
        ):
            if not (target.is_file() and target.read_bytes() == content.encode()):
                write_text(target, content)
