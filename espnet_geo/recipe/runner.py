"""Runs the stages that are stale, and says why."""

import logging
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from espnet_geo.errors import InputError
from espnet_geo.files import copy_file, locked, read_text
from espnet_geo.recipe.config import PLAIN_NAME
from espnet_geo.recipe.experiment import SYSTEMS, Experiment
from espnet_geo.recipe.records import Record, Step
from espnet_geo.recipe.stages import STAGES
from espnet_geo.scoring.word_errors import References

OWNER_MARK = ".espnet_geo"
SCORING_STAGE, STUDIES = 10, range(12, 16)

log = logging.getLogger(__name__)


def run_stages(run: Experiment, first: int, last: int, outside: Mapping[str, Path] = {}) -> None:
    """`outside` has other systems' hypotheses by name. They stay in the tables of later runs."""
    if not min(STAGES) <= first <= min(last, max(STAGES)):
        raise InputError(f"no stage from {first} to {last}; they run from 1 to {max(STAGES)}")
    numbers = [
        number for number in STAGES if first <= number <= last and STAGES[number].wanted(run)
    ]
    if not numbers:
        raise InputError(f"the configuration lists nothing for stage {first}; see docs/adapters.md")
    # The studies end with scoring again, which puts their figures into the results.
    numbers += [SCORING_STAGE] * any(number in STUDIES for number in numbers)
    _check_outside(outside, SCORING_STAGE in numbers)
    with _owning(run):
        for number in numbers:
            log.info(f"Stage {number}: {STAGES[number].title}")
            for name, path in outside.items() if number == SCORING_STAGE else ():
                References(run.evaluated / "text").hypotheses(path)
                copy_file(path, run.hypotheses(name))
            for step in STAGES[number].steps(run):
                _run_if_stale(run, number, step)
    for page in map(run.exp.joinpath, filter(None, (STAGES[n].page for n in sorted(set(numbers))))):
        summary = read_text(page).partition("\n## ")[0]
        print(f"\n{summary}\nAll tables and figures are in {page}")


def _check_outside(outside: Mapping[str, Path], scores: bool) -> None:
    for name, path in outside.items():
        if name.lower() in SYSTEMS or not PLAIN_NAME.fullmatch(name):
            raise InputError(
                f"--hyp {name!r} needs a name of its own, of letters, digits and . _ + -"
            )
        if not scores:
            raise InputError(f"--hyp is used in stage {SCORING_STAGE}; include that stage")
        read_text(path)


@contextmanager
def _owning(run: Experiment) -> Iterator[None]:
    """Stages empty their folders, so these must hold nothing of the user's, and no other run."""
    for folder in (run.data, run.exp):
        for source in run.sources:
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
    with locked(run.exp, "--name"):
        yield


def _run_if_stale(run: Experiment, stage: int, step: Step) -> None:
    record = Record(run.record(step.name), step, run.work_dir)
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
