"""Steps and their records. One is skipped only when its settings and inputs are as they were."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import Any

from espnet_geo.files import digest, files_in, read_json, read_state, short_digest, write_text
from espnet_geo.grouping import flattened
from espnet_geo.workflow.job import Job

LARGE_BYTES = 20_000_000
# The names under which records keep the bulk inputs.
_BULK, _FILES_READ = "audio or features", "the corpus"
_CODE = "its code"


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
    side_by_side: bool = False  # later steps may be planned while a worker runs it
    code: str | None = None  # the digest of code that users may change

    @property
    def written(self) -> list[Path]:
        """The files and folders that it writes."""
        return [*self.folders, *self.outputs, *filter(None, [self.reused])]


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
        self._is_migrated = False
        self.missing = [path for path in step.inputs if not path.is_file()]
        present = (path for path in step.inputs if path not in self.missing)
        inputs: dict[str, str | None] = {self._name(path): _digest(path) for path in present}
        inputs[_BULK] = None if self.missing else _stamp(step.bulk_inputs)
        inputs[_CODE] = step.code
        inputs[_FILES_READ] = self._stamp_of_files_read()
        self._key = json.loads(json.dumps({"settings": step.settings, "inputs": inputs}))
        self._stored = read_state(path)
        if "inputs" in self._stored and _CODE not in self._stored["inputs"]:
            self._migrate()
        self.started, self.finished = bool(self._stored), "outputs" in self._stored

    def _migrate(self) -> None:
        """A record of 0.1.0 has other inputs. It holds if those that both have are the same."""
        stored, inputs = self._stored["inputs"], self._key["inputs"]
        self._stored["inputs"] = {name: stored.get(name, now) for name, now in inputs.items()}
        self._is_migrated = True

    def keep(self) -> None:
        """Store a migrated record, so that a later change to any input shows."""
        if self._is_migrated:
            write_text(self._path, json.dumps(self._stored, indent=1))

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
        # What was deleted to save room has not changed.
        unknown = {_BULK, *map(self._name, self.missing)} if self.missing else ()
        return [n for n in old | new if old.get(n) != new.get(n) and n not in unknown]

    def why_outdated(self) -> str | None:
        """Why what it wrote, if any of that is left, is not what it would write now."""
        if changes := self.changes():
            more = f" and {len(changes) - 3} more" if len(changes) > 3 else ""
            return f"{', '.join(changes[:3])}{more} changed"
        if not self.finished:
            return "it was cut short" if self.started else "it has not been run"
        return None

    def why_stale(self) -> str | None:
        if reason := self.why_outdated():
            return reason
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
