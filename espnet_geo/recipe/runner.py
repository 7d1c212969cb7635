"""The numbered stages, and running or listing a range of them."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from espnet_geo.corpus.choose_split import LEAST_PLACES
from espnet_geo.corpus.demo.synthesis import require_espeak
from espnet_geo.errors import InputError
from espnet_geo.files import read_text
from espnet_geo.recipe.config import PLAIN_NAME, Config
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.fitting import fitted_run
from espnet_geo.recipe.stages import (
    backbone,
    bundle,
    data,
    decode,
    features,
    finetune,
    gloria,
    heads,
    locator,
    lora,
    score,
    split,
)
from espnet_geo.recipe.studies import adapters, composition
from espnet_geo.recipe.systems import SYSTEMS, shippable
from espnet_geo.workflow import Step, Where, workers
from espnet_geo.workflow.runner import Background, refuse_outdated
from espnet_geo.workflow.slurm import refuse_earlier_jobs


def _lack_of_text(run: Experiment) -> str | None:
    return None if run.has_text else "the corpus has no text"


def _lack_of_places(run: Experiment) -> str | None:
    needed = f"it needs {LEAST_PLACES} places to train on, and others for dev and test"
    return _lack_of_text(run) or (None if run.has_places else needed)


def _lack_of_heads(run: Experiment) -> str | None:
    return None if run.has_heads else locator.TOO_FEW


def _no_lack(_: Experiment) -> None:
    return None


class Stage(NamedTuple):
    title: str
    plan: Callable[[Experiment], Iterable[Step]]
    why_skipped: Callable[[Experiment], str | None] = _lack_of_text
    page: str | None = None  # whose first part is shown at the end of the run
    asked_by: Callable[[Config], object] | None = None  # for one that is not always run


STAGES = {
    1: Stage("data", data.plan, _no_lack),
    2: Stage("split", split.plan, _no_lack),
    3: Stage("tokens and features", features.plan),
    4: Stage("backbone", backbone.plan),
    5: Stage("fine-tuning", finetune.plan),
    6: Stage("LoRA", lora.plan),
    7: Stage("adapters that use the place", gloria.plan, _lack_of_places),
    8: Stage("heads that locate", heads.plan, _lack_of_heads),
    9: Stage("decoding", decode.plan),
    10: Stage("scoring and tables", score.plan, _no_lack, page="RESULTS.md"),
    11: Stage("bundle", bundle.plan, _no_lack),
    12: Stage(
        "location and its cost", partial(score.plan_studies, 12), _lack_of_places, "RESULTS.md"
    ),
    13: Stage("perturbation", partial(score.plan_studies, 13), _lack_of_places, "RESULTS.md"),
    14: Stage("atlas of the gates", partial(score.plan_studies, 14), _lack_of_places, "RESULTS.md"),
    15: Stage(
        "words of each component", partial(score.plan_studies, 15), _lack_of_places, "RESULTS.md"
    ),
    16: Stage(
        "adapters side by side",
        adapters.plan,
        page="ADAPTERS.md",
        asked_by=lambda config: config.compare_adapters,
    ),
    17: Stage(
        "composed speech",
        composition.plan,
        page="COMPOSITION.md",
        asked_by=lambda config: config.composition.composed_per_recorded,
    ),
}
SPLIT_STAGE, SCORING_STAGE = 2, 10
SIDE_BY_SIDE = range(5, 9)  # planning these reads nothing that workers may be training
STUDIES = range(12, 16)
REPEATED = range(4, SCORING_STAGE + 1)  # for each seed

log = logging.getLogger(__name__)


def _numbers(run: Experiment, first: int, last: int | None) -> list[int]:
    has_studies = run.config.studies.by_default or last is not None or first in STUDIES
    last = max(STAGES) if last is None else last
    if not min(STAGES) <= first <= min(last, max(STAGES)):
        raise InputError(f"no stage from {first} to {last}; they run from 1 to {max(STAGES)}")
    asked = (n for n, stage in STAGES.items() if not stage.asked_by or stage.asked_by(run.config))
    numbers = [number for number in asked if first <= number <= last]
    numbers = [number for number in numbers if has_studies or number not in STUDIES]
    if not numbers:
        raise InputError(f"the configuration lists nothing for stage {first}; see docs/adapters.md")
    return numbers


def _stages(
    run: Experiment, numbers: list[int], as_trained: bool = False
) -> Iterator[tuple[int, Experiment]]:
    """Each number with the run as it stands once the stages before it are done."""
    yield from ((number, run) for number in numbers if number <= SPLIT_STAGE)
    if later := [number for number in numbers if number > SPLIT_STAGE]:
        run = fitted_run(run, as_trained)
    for number in later:
        repeats = run.repeats if number in REPEATED and run.has_text else []
        # The first seed finds the rates for all, and its page gathers their scores.
        in_turn = [*repeats, run] if number == SCORING_STAGE else [run, *repeats]
        yield from ((number, own) for own in in_turn)


def _heading(number: int, run: Experiment) -> str:
    seed = f", seed {run.config.seed}" if run.is_repeat else ""
    return f"Stage {number}: {STAGES[number].title}{seed}"


def _outdated_before(asked: Experiment, first: int) -> dict[Path, str]:
    """What the stages before `first` wrote from other settings or inputs, with the reason."""
    outdated: dict[Path, str] = {}
    earlier = [number for number in STAGES if number < min(first, SCORING_STAGE)]
    for number, run in _stages(asked, earlier, as_trained=True):
        if not STAGES[number].why_skipped(run):
            for step in STAGES[number].plan(run):
                run.workflow.note_if_outdated(step, f"stage {number}", outdated)
    return outdated


def _backbone_line(run: Experiment) -> str:
    if not run.backbone:
        return f"Backbone: trained in stage 4, on {run.standard_corpus or 'synthetic speech'}"
    if not run.backbone.files:
        return f"Backbone: {run.backbone.name}, which a real run downloads"
    return f"Backbone: {run.backbone.name}"


def _workers(run: Experiment) -> int:
    resources = run.resources
    is_one_cpu = not (resources.ngpu or resources.slurm or resources.num_nodes > 1)
    return min(run.config.workers, resources.nj) if is_one_cpu else 1


def run_stages(
    asked: Experiment, first: int, last: int | None, outside: Mapping[str, Path] = {}
) -> None:
    """`outside` has other systems' hypotheses by name."""
    numbers = _numbers(asked, first, last)
    _check_outside(outside, SCORING_STAGE in numbers)
    log.info(_backbone_line(asked))
    pages = []
    corpora = (asked.corpus, asked.standard_corpus, asked.second_corpus, asked.mixed_corpus)
    sources = [*filter(None, (*corpora, asked.boundary)), *(m.folder for m in asked.models)]
    sources += asked.lm_texts or ()
    background = Background()
    with asked.workflow.owning([asked.data, asked.exp], sources), workers.started(_workers(asked)):
        for repeat in asked.repeats:
            refuse_earlier_jobs(repeat.exp)
        outdated = _outdated_before(asked, numbers[0])
        check_machine, is_checked = cache(partial(_check_machine, asked, numbers)), False
        for number, run in _stages(asked, numbers):
            stage = STAGES[number]
            if number not in SIDE_BY_SIDE:
                background.wait()
            log.info(_heading(number, run))
            if number > SPLIT_STAGE:
                _refuse_needed_places(run)
            if reason := stage.why_skipped(run):
                log.info(f"  skipped, as {reason}")
                continue
            pages.append(stage.page)
            if number == SCORING_STAGE and not run.is_repeat:
                score.add_outside(run, outside)
            for step in stage.plan(run):
                refuse_outdated(step, outdated)
                background.wait(step)
                if not (record := run.workflow.record(step)).why_stale():
                    record.keep()
                    log.info(f"  {step.name}: up to date")
                    continue
                check_machine()
                is_long = step.name == "features" or step.where is Where.PROCESS_GROUP
                if (is_long or stage.asked_by) and not is_checked:
                    _check_training(fitted_run(asked) if run.is_repeat else run, numbers)
                    is_checked = True
                log_name = f"{number:02d}_{step.name}"
                background.run(
                    step, partial(run.workflow.run, step, record, log_name, run.made_with)
                )
        background.wait()
    for page in map(asked.exp.joinpath, dict.fromkeys(filter(None, pages))):
        summary = read_text(page).partition("\n#")[0]
        print(f"\n{summary}\nAll tables and figures are in {page}")


def _refuse_needed_places(run: Experiment) -> None:
    if not (run.has_text or run.can_locate):
        raise InputError(
            f"the corpus has no text, and too few places for a locator: {locator.TOO_FEW}"
        )
    if run.has_places and run.config.ship not in ("best", *shippable(run)):
        raise InputError(f"{run.config.ship} is trained only with fine-tuning and the controls")
    if run.has_text and run.config.ship not in ("best", *shippable(run)):
        raise InputError(
            f"{run.config.ship}, which this configuration ships, needs coordinates, with "
            f"{LEAST_PLACES} places to train on and others to hold out; "
            "add them, or set `ship: best`"
        )


def list_stages(asked: Experiment, first: int, last: int | None) -> None:
    """Say what would run, and why. Nothing is written."""
    numbers, rewritten = _numbers(asked, first, last), dict[Path, str]()
    _check_machine(asked, numbers)
    print(_backbone_line(asked))
    outdated = _outdated_before(asked, numbers[0])
    for number, run in _stages(asked, numbers):
        print(_heading(number, run))
        if run.backbone and not run.backbone.files and number > SPLIT_STAGE:
            print("  would run, once the backbone is downloaded")
            continue
        if reason := STAGES[number].why_skipped(run):
            print(f"  would be skipped, as {reason}")
            continue
        for step in STAGES[number].plan(run):
            refuse_outdated(step, outdated)
            print(f"  {step.name}: {run.workflow.preview(step, rewritten)}")


def _check_machine(run: Experiment, numbers: list[int]) -> None:
    if 1 in numbers and not (run.corpus and (run.backbone or run.standard_corpus)):
        require_espeak()
    if (resources := run.resources).slurm:
        for nodes, gpus in {(1, 0), (resources.num_nodes, resources.ngpu)}:
            resources.slurm.check(nodes, gpus)
    elif resources.ngpu:
        from espnet_geo.nn.device import device_for

        device_for(resources.ngpu)


def _check_training(run: Experiment, numbers: list[int]) -> None:
    from espnet_geo.recipe.checks import check_training

    check_training(run, [n for n in numbers if not STAGES[n].why_skipped(run)])


def _check_outside(outside: Mapping[str, Path], scores: bool) -> None:
    for name, path in outside.items():
        if name.lower() in SYSTEMS or not PLAIN_NAME.fullmatch(name):
            raise InputError(
                f"--hyp {name!r} needs a name of its own, of letters, digits and . _ + -"
            )
        if not scores:
            raise InputError(f"--hyp is used in stage {SCORING_STAGE}; include that stage")
        read_text(path)
