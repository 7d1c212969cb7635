"""Runs a step if it is stale, and says why."""

import logging
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from espnet_geo.errors import InputError
from espnet_geo.files import OWNER_MARK, locked, remove_partial
from espnet_geo.memory import releasing_memory
from espnet_geo.workflow import workers
from espnet_geo.workflow.job import Job, Resources
from espnet_geo.workflow.launch import launch
from espnet_geo.workflow.records import Record, Step, Where
from espnet_geo.workflow.slurm import refuse_earlier_jobs

FULL_BYTES = 100_000

log = logging.getLogger(__name__)


def _among(paths: Sequence[Path], marked: Mapping[Path, str]) -> str | None:
    """The mark of the first of these files that has one, itself or by a folder above it."""
    return next(
        (marked[own] for path in paths for own in (path, *path.parents) if own in marked), None
    )


def refuse_outdated(step: Step, outdated: Mapping[Path, str]) -> None:
    if reason := _among(step.inputs, outdated):
        raise InputError(f"{reason}; start from that stage, or give the options that it had")


@dataclass(frozen=True)
class Workflow:
    root: Path  # records name files from here, so that it can move
    folder: Path  # holds the records, logs and shards
    resources: Resources

    def record_file(self, step: str) -> Path:
        return self.folder / "records" / f"{step}.json"

    def record(self, step: Step) -> Record:
        record = Record(self.record_file(step.name), step, self.root)
        if record.missing:
            raise InputError(f"{record.missing[0]}: is missing; run the stage that writes it")
        return record

    def note_if_outdated(self, step: Step, label: str, outdated: dict[Path, str]) -> None:
        """For a step that is passed over. `outdated` gathers what may not be read, with why."""
        reason = _among(step.inputs, outdated)
        if not reason and any(map(Path.exists, step.written)):
            record = Record(self.record_file(step.name), step, self.root)
            reason = (why := record.why_outdated()) and f"{label} is stale: {step.name}, as {why}"
        if reason:
            outdated |= dict.fromkeys(step.written, reason)

    def is_current(self, step: Step) -> bool:
        return all(map(Path.is_file, step.inputs)) and not self.record(step).why_stale()

    def preview(self, step: Step, rewritten: dict[Path, str]) -> str:
        """Whether the step would run. `rewritten` gathers the folders of the steps that would."""
        earlier = _among(step.inputs, rewritten)
        if earlier and not all(map(Path.is_file, step.inputs)):
            reason = None if self.record_file(step.name).exists() else "it has not been run"
        else:
            reason = self.record(step).why_stale()
        if not (reason or earlier):
            return "up to date"
        rewritten |= dict.fromkeys(step.written, step.name)
        if reason:
            return f"would run, as {reason}"
        return f"would run if {earlier} gives another result"

    @contextmanager
    def owning(self, folders: Sequence[Path], sources: Sequence[Path]) -> Iterator[None]:
        """Lock the folders that steps empty. They may hold no source, and nothing of the user's."""
        for folder in folders:
            for source in sources:
                if source.resolve().is_relative_to(folder.resolve()):
                    raise InputError(
                        f"{source}: lies in {folder}, which this run rewrites; use another --name"
                    )
            if folder.is_dir() and any(folder.iterdir()) and not (folder / OWNER_MARK).exists():
                raise InputError(f"{folder}: holds files that no run made; use another --name")
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
            if not (folder / OWNER_MARK).exists():
                (folder / OWNER_MARK).touch()
        with locked(self.folder, "--name"):
            refuse_earlier_jobs(self.folder)
            yield

    def run(
        self, step: Step, record: Record, log_name: str, made_with: Mapping[str, object]
    ) -> None:
        """Resume the step if its record allows, and otherwise start afresh."""
        if record.started:
            log.info(f"  {step.name}: redoing, as {record.why_stale()}")
        job = Job(**vars(self.resources), step=step.name, folder=self.folder)
        if record.started and not record.changes() and (step.trains or not record.finished):
            for folder in filter(None, (*step.folders, step.reused)):
                remove_partial(folder)
        else:
            record.forget()
            shutil.rmtree(job.shards, ignore_errors=True)
            for folder in filter(Path.exists, step.folders):
                has_result = record.finished or any(map(Path.exists, step.outputs))
                keeps = step.trains and has_result
                _clear(folder, self.folder / "replaced" if keeps else None)
        record.start()
        started = time.monotonic()
        with _logging_to(job.logs / f"{log_name}.log"), releasing_memory():
            launch(step, job)
        record.finish(made_with)
        shutil.rmtree(job.shards)
        log.info(f"  {step.name}: done in {time.monotonic() - started:.0f} s")


class Background:
    """The steps that workers are running."""

    def __init__(self) -> None:
        self._running: list[tuple[Step, Future[None]]] = []

    def run(self, step: Step, work: Callable[[], None]) -> None:
        """In a worker if it may be, and otherwise here."""
        if step.side_by_side and workers.are_started():
            log.info(f"  {step.name}: given to a worker")
            self._running.append((step, workers.submit(work)))
            return
        if step.where is Where.PROCESS_GROUP:  # it takes all the cores
            self.wait()
        work()

    def wait(self, reader: Step | None = None) -> None:
        """For all, or for those that write what `reader` reads. Raises what any has failed with."""
        for step, future in self._running:
            written = dict.fromkeys(step.written, step.name)
            if future.done() or not reader or _among(reader.inputs, written):
                future.result()


def _clear(folder: Path, keep_in: Path | None) -> None:
    if keep_in is None:
        shutil.rmtree(folder)
        return
    # A forgotten option should not cost days of training.
    keep_in.mkdir(exist_ok=True)
    shutil.rmtree(keep_in / folder.name, ignore_errors=True)
    folder.rename(keep_in / folder.name)
    log.info(f"  the previous result is now in {keep_in / folder.name}")


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    """Send our messages and those of libraries to a file, with the traceback of a failure."""
    path.parent.mkdir(exist_ok=True)
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    root, level = logging.getLogger(), logging.getLogger().level
    root.addHandler(handler)
    root.setLevel(logging.INFO)
    try:
        yield
    except Exception as error:
        # Libraries do not always say why a write failed.
        if shutil.disk_usage(path.parent).free < FULL_BYTES or "No space left" in str(error):
            raise InputError(
                f"{path.parents[1]}: the disk is full; make room, and run again"
            ) from error
        root.exception("The step failed.")
        raise
    finally:
        root.setLevel(level)
        root.removeHandler(handler)
        with suppress(OSError):
            handler.close()
