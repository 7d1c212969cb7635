"""Runs the stages that are stale, and says why."""

import logging
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from espnet_geo.backbones.sources import model_name
from espnet_geo.data.choose_split import LEAST_PLACES
from espnet_geo.data.demo.corpus import require_espeak
from espnet_geo.errors import InputError
from espnet_geo.files import OWNER_MARK, copy_file, locked, read_text, remove_partial
from espnet_geo.memory import release_memory
from espnet_geo.recipe.config import PLAIN_NAME
from espnet_geo.recipe.experiment import SYSTEMS, Experiment
from espnet_geo.recipe.fitting import fitted_run
from espnet_geo.recipe.launch import launch
from espnet_geo.recipe.records import Job, Record, Step, Where
from espnet_geo.recipe.slurm import refuse_earlier_jobs
from espnet_geo.recipe.stages import STAGES
from espnet_geo.scoring.word_errors import References

FULL_BYTES = 100_000
SPLIT_STAGE, SCORING_STAGE, STUDIES = 2, 10, range(12, 16)
_NO_PLACES = f"skipped, as it needs {LEAST_PLACES} places to train on, and others for dev and test"

log = logging.getLogger(__name__)


def _numbers(run: Experiment, first: int, last: int) -> list[int]:
    if not min(STAGES) <= first <= min(last, max(STAGES)):
        raise InputError(f"no stage from {first} to {last}; they run from 1 to {max(STAGES)}")
    numbers = [n for n in STAGES if first <= n <= last and STAGES[n].wanted(run)]
    if not numbers:
        raise InputError(f"the configuration lists nothing for stage {first}; see docs/adapters.md")
    # The studies end with scoring again, which puts their figures into the results.
    return numbers + [SCORING_STAGE] * any(number in STUDIES for number in numbers)


def _stages(run: Experiment, numbers: list[int]) -> Iterator[tuple[int, Experiment]]:
    """Each number with the run as it stands once the stages before it are done."""
    yield from ((number, run) for number in numbers if number <= SPLIT_STAGE)
    if later := [number for number in numbers if number > SPLIT_STAGE]:
        run = fitted_run(run)
    yield from ((number, run) for number in later)


def _backbone_line(run: Experiment) -> str:
    if run.awaits_backbone:
        return f"Backbone: {run.backbone}, which a real run downloads"
    if run.backbone:
        return f"Backbone: {model_name(run.backbone)}"
    return f"Backbone: trained in stage 4, on {run.standard_corpus or 'synthetic speech'}"


def run_stages(asked: Experiment, first: int, last: int, outside: Mapping[str, Path] = {}) -> None:
    """`outside` has other systems' hypotheses by name. They stay in the tables of later runs."""
    numbers = _numbers(asked, first, last)
    _check_outside(outside, SCORING_STAGE in numbers)
    log.info(_backbone_line(asked))
    with _owning(asked):
        check_machine, is_checked = cache(partial(_check_machine, asked, numbers)), False
        for number, run in _stages(asked, numbers):
            log.info(f"Stage {number}: {STAGES[number].title}")
            if number > SPLIT_STAGE and not run.has_places:
                _refuse_needed_places(run)
                if STAGES[number].needs_places:
                    log.info(f"  {_NO_PLACES}")
                    continue
            for name, path in outside.items() if number == SCORING_STAGE else ():
                References(run.evaluated / "text").hypotheses(path)
                copy_file(path, run.hypotheses(name))
            for step in STAGES[number].steps(run):
                record = Record(run.record(step.name), step, run.work_dir)
                if not record.why_stale():
                    log.info(f"  {step.name}: up to date")
                    continue
                check_machine()
                trains = step.name == "features" or step.where is Where.TEAM
                if (trains or number > max(STUDIES)) and not is_checked:
                    Job("checks:check_training", numbers)(run)
                    is_checked = True
                _run(run, number, step, record)
    pages = filter(None, (STAGES[number].page for number in sorted(set(numbers))))
    for page in map(asked.exp.joinpath, pages):
        summary = read_text(page).partition("\n## ")[0]
        print(f"\n{summary}\nAll tables and figures are in {page}")


def _refuse_needed_places(run: Experiment) -> None:
    if run.config.ship not in ("best", *run.candidates):
        raise InputError(
            f"{run.config.ship}, which this configuration ships, needs coordinates, with "
            f"{LEAST_PLACES} places to train on and others to hold out; "
            "add them, or set `ship: best`"
        )


def _why_stale(run: Experiment, step: Step, inputs_will_come: bool) -> str | None:
    if inputs_will_come and not all(map(Path.is_file, step.inputs)):
        return None if run.record(step.name).exists() else "it has not been run"
    return Record(run.record(step.name), step, run.work_dir).why_stale()


def list_stages(asked: Experiment, first: int, last: int) -> None:
    """Say what would run, and why. Nothing is written."""
    numbers, rewritten = _numbers(asked, first, last), dict[Path, str]()
    _check_machine(asked, numbers)
    print(_backbone_line(asked))
    for number, run in _stages(asked, numbers):
        print(f"Stage {number}: {STAGES[number].title}")
        if run.awaits_backbone and number > SPLIT_STAGE:
            print("  would run, once the backbone is downloaded")
            continue
        if STAGES[number].needs_places and not run.has_places:
            print(f"  would be {_NO_PLACES}")
            continue
        for step in STAGES[number].steps(run):
            read = (folder for path in step.inputs for folder in path.resolve().parents)
            earlier = next(filter(None, map(rewritten.get, read)), None)
            reason = _why_stale(run, step, inputs_will_come=bool(earlier))
            if reason or earlier:
                rewritten |= dict.fromkeys(step.folders, step.name)
            later = f"would run if {earlier} gives another result" if earlier else "up to date"
            print(f"  {step.name}: {f'would run, as {reason}' if reason else later}")


def _check_machine(run: Experiment, numbers: list[int]) -> None:
    if 1 in numbers and not (run.corpus and (run.backbone or run.standard_corpus)):
        require_espeak()
    if run.slurm:
        for nodes, gpus in {(1, 0), (run.num_nodes, run.ngpu)}:
            run.slurm.check(nodes, gpus)
    elif run.ngpu:
        Job("checks:check_device")(run)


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
        refuse_earlier_jobs(run.exp)
        yield


def _run(run: Experiment, stage: int, step: Step, record: Record) -> None:
    if record.started:
        log.info(f"  {step.name}: redoing, as {record.why_stale()}")
    shards = replace(run, step=step.name).shards
    if record.started and not record.changes() and (step.trains or not record.finished):
        for folder in filter(None, (*step.folders, step.reused)):
            remove_partial(folder)
    else:
        record.forget()
        shutil.rmtree(shards, ignore_errors=True)
        for folder in filter(Path.exists, step.folders):
            _clear(folder, run.exp / "replaced" if step.trains and record.finished else None)
    record.start()
    started = time.monotonic()
    with _logging_to(run.logs / f"{stage:02d}_{step.name}.log"):
        launch(run, step)
    record.finish(run.made_with())
    shutil.rmtree(shards)
    release_memory()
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
    except Exception as error:
        # torch and libsndfile do not say why a write failed.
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
