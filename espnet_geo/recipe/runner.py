"""Runs the stages that are stale, and says why."""

import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from espnet_geo.errors import InputError
from espnet_geo.files import read_text
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.records import Record, Step
from espnet_geo.recipe.stages import STAGES

OWNER_MARK = ".espnet_geo"
SCORING_STAGE = 10

log = logging.getLogger(__name__)


def run_stages(run: Experiment, first: int, last: int) -> None:
    if not min(STAGES) <= first <= min(last, max(STAGES)):
        raise InputError(f"no stage from {first} to {last}; they run from 1 to {max(STAGES)}")
    with _owning(run):
        for number, stage in STAGES.items():
            if first <= number <= last:
                log.info(f"Stage {number}: {stage.title}")
                for step in stage.steps(run):
                    _run_if_stale(run, number, step)
    if first <= SCORING_STAGE <= last:
        print(f"\n{read_text(run.exp / 'RESULTS.md')}\nWritten to {run.exp / 'RESULTS.md'}")


@contextmanager
def _owning(run: Experiment) -> Iterator[None]:
    """Stages empty their folders, so these must hold nothing of the user's, and no other run."""
    for folder in (run.data, run.exp):
        for source in filter(None, (run.corpus, run.standard_corpus, run.backbone)):
            if source.resolve().is_relative_to(folder.resolve()):
                raise InputError(
                    f"{source}: lies in {folder}, which this run rewrites; use another --name"
                )
        if folder.is_dir() and any(folder.iterdir()) and not (folder / OWNER_MARK).exists():
            raise InputError(f"{folder}: holds files that no run made; use another --name")
    for folder in (run.data, run.exp):
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / OWNER_MARK).exists():
            (folder / OWNER_MARK).touch()
    try:
        with FileLock(run.exp / ".lock", blocking=False):
            yield
    except Timeout as error:
        raise InputError(
            f"{run.exp}: another run is at work here; wait, or use another --name"
        ) from error


def _run_if_stale(run: Experiment, stage: int, step: Step) -> None:
    record = Record(run.exp / "records" / f"{step.name}.json", step, run.work_dir)
    changes, missing = record.changes(), record.missing_output()
    if changes:
        more = f" and {len(changes) - 3} more" if len(changes) > 3 else ""
        log.info(f"  {step.name}: redoing, as {', '.join(changes[:3])}{more} changed")
    elif missing:
        log.info(f"  {step.name}: redoing, as {missing} is missing")
    elif record.finished:
        log.info(f"  {step.name}: up to date")
        return
    resumes = step.trains and record.started and not changes
    if not resumes:
        record.forget()
        for folder in filter(Path.exists, step.folders):
            _clear(folder, run.exp / "replaced" if step.trains and record.finished else None)
    record.start()
    started = time.monotonic()
    with _logging_to(run.logs / f"{stage:02d}_{step.name}.log"):
        step.run()
    record.finish()
    log.info(f"  {step.name}: done in {time.monotonic() - started:.0f} s")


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
    """Send our messages and ESPnet's to a file, with the traceback of a failure."""
    path.parent.mkdir(exist_ok=True)
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    root, level = logging.getLogger(), logging.getLogger().level
    root.addHandler(handler)
    root.setLevel(logging.INFO)
    try:
        yield
    except Exception:
        root.exception("The step failed.")
        raise
    finally:
        root.setLevel(level)
        root.removeHandler(handler)
        handler.close()
