"""Steps and their records. One is skipped only when its settings and inputs are as they were."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import Any

from espnet_geo.errors import InputError
from espnet_geo.files import digest, files_in, read_json, short_digest, write_text
from espnet_geo.grouping import flattened
from espnet_geo.workflow.job import Job

LARGE_BYTES = 20_000_000
# The names under which records keep the bulk inputs.
_BULK, _FILES_READ = "audio or features", "the corpus"


class Where(Enum):
    HERE = auto()  # it is light, or hands out its own shards
    CPU_JOB = auto()
    DEVICE_JOB = auto()
    PROCESS_GROUP = auto()  # a process for each GPU of each node


@dataclass(frozen=True)
class Step:
    name: str
    run: Callable[[Job], None]
    settings: dict[str, Any]
    inputs: Sequence[Path]  # compared by content
    folders: Sequence[Path]  # the step's own; emptied when it starts afresh
    outputs: Sequence[Path] = ()  # what must remain; by default, all that it wrote in its folders
    bulk_inputs: Iterable[Path] = ()  # too large to read each time: compared by size and date
    files_read: Path | None = None  # where the step lists bulk inputs that only it can find
    reused: Path | None = None  # a further output, file or folder, that is not emptied
    trains: bool = False  # its last result is set aside, not deleted
    where: Where = Where.HERE


def _stamp(paths: Iterable[Path]) -> str:
    stats = [(str(path), path.stat()) for path in sorted(set(paths)) if path.exists()]
    stamps = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]
    return short_digest(json.dumps(stamps))


@cache
def _cached_digest(path: Path, *version: int) -> str:
    return digest(path)


def _digest(path: Path) -> str:
    """Many steps read one model, so a large file is hashed once."""
    if (stat := path.stat()).st_size < LARGE_BYTES:
        return digest(path)
    return _cached_digest(path, stat.st_ino, stat.st_size, stat.st_ctime_ns)


class Record:
    def __init__(self, path: Path, step: Step, work_dir: Path) -> None:
        self._path, self._step, self._work_dir = path, step, work_dir
        if missing := [path for path in step.inputs if not path.is_file()]:
            raise InputError(f"{missing[0]}: is missing; run the stage that writes it")
        inputs: dict[str, str | None] = {self._name(path): _digest(path) for path in step.inputs}
        inputs[_BULK] = _stamp(step.bulk_inputs)
        inputs[_FILES_READ] = self._stamp_of_files_read()
        self._key = json.loads(json.dumps({"settings": step.settings, "inputs": inputs}))
        self._stored = read_json(path) if path.exists() else {}
        self.started, self.finished = bool(self._stored), "outputs" in self._stored

    def _stamp_of_files_read(self) -> str | None:
        listing = self._step.files_read
        if not (listing and listing.exists()):
            return None
        return _stamp(map(Path, read_json(listing)["files"]))

    def changes(self) -> list[str]:
        """The settings and inputs that differ from the last start."""
        if not self.started:
            return []
        old, new = (flattened(own["settings"]) | own["inputs"] for own in (self._stored, self._key))
        return [name for name in old | new if old.get(name) != new.get(name)]

    def why_stale(self) -> str | None:
        if changes := self.changes():
            more = f" and {len(changes) - 3} more" if len(changes) > 3 else ""
            return f"{', '.join(changes[:3])}{more} changed"
        if not self.finished:
            return "it was cut short" if self.started else "it has not been run"
        outputs = (*self._stored["outputs"], *map(self._name, self._step.outputs))
        lost = (name for name in outputs if not (self._work_dir / name).exists())
        return next((f"{name} is missing" for name in lost), None)

    def start(self) -> None:
        write_text(self._path, json.dumps(self._key, indent=1))

    def forget(self) -> None:
        self._path.unlink(missing_ok=True)

    def finish(self, made_with: Mapping[str, Any]) -> None:
        self._key["inputs"][_FILES_READ] = self._stamp_of_files_read()
        written = files_in(*filter(None, (*self._step.folders, self._step.reused)))
        outputs = [self._name(path) for path in self._step.outputs or written]
        write_text(self._path, json.dumps({**self._key, "outputs": outputs, **made_with}, indent=1))

    def _name(self, path: Path) -> str:
        is_inside = path.is_relative_to(self._work_dir)
        return os.path.relpath(path, self._work_dir) if is_inside else str(path)
