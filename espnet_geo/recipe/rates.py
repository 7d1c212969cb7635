"""The steps of a compared training: the search on dev for its learning rate, and then itself."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from espnet_geo.errors import InputError
from espnet_geo.files import read_json, write_json
from espnet_geo.recipe.adapting import adapting_step, corpus_features
from espnet_geo.recipe.compared import (
    at_rate,
    is_searched,
    options_of,
    rate_file,
    rate_in,
    stage_of,
    usual_options,
)
from espnet_geo.recipe.config import Section, merged
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.training.history import History
from espnet_geo.workflow import Job, Step

MOST_TRIALS = 7

log = logging.getLogger(__name__)


def compared_steps(run: Experiment, name: str) -> Iterator[Step]:
    """The search for a training's rate, if it has one, and then that training."""
    if is_searched(run, name) and not run.is_repeat:
        options, comparison = usual_options(run, name), run.config.comparison
        search = {"rate_step": comparison.rate_step, "trial_share": comparison.trial_share}
        yield replace(
            _step(run, name, options),
            name=f"rate_{name}",
            run=partial(_search, run, name, options),
            settings=options | search,
            folders=[rate_file(run, name).parent],
            outputs=[rate_file(run, name)],
            trains=False,
        )
    yield compared_step(run, name)


def compared_step(run: Experiment, name: str) -> Step:
    step = _step(run, name, options_of(run, name))
    found = [rate_file(run, name)] if is_searched(run, name) else []
    return replace(step, inputs=[*step.inputs, *found])


def _step(run: Experiment, name: str, options: Section) -> Step:
    step = adapting_step(run, stage_of(name), options, name not in ("finetuned", "lora"))
    if name == "joint" and is_searched(run, "finetuned"):
        return replace(step, inputs=[*step.inputs, rate_file(run, "finetuned")])
    return step


def try_rates(first: float, step: float, loss_at: Callable[[float], float]) -> dict[float, float]:
    """The losses of rates `step` apart, tried until the best has a worse one on either side.

    Where none can be trained, it goes down.
    """

    def rate(power: int) -> float:
        return float(f"{first * step**power:.3g}")

    losses = {0: loss_at(rate(0))}
    while len(losses) < MOST_TRIALS:
        best = min(sorted(losses), key=losses.__getitem__)
        sides = (best + 1, best - 1) if math.isfinite(losses[best]) else (best - 1,)
        if (power := next((side for side in sides if side not in losses), None)) is None:
            break
        losses[power] = loss_at(rate(power))
    return {rate(power): losses[power] for power in sorted(losses)}


def _shortened(run: Experiment, options: Section) -> Section:
    """One epoch of `trial_share` of the updates, with the schedule shrunk to fit."""
    from espnet_geo.training import task

    if (share := run.config.comparison.trial_share) == 1:
        return options
    args = task.parse_options(options)
    batches = task.batches_an_epoch(args, run.features / "train" / "speech_shape")
    updates = math.ceil(share * args.max_epoch * (batches // args.accum_grad))
    lengths = {
        key: math.ceil(share * steps)
        for key, steps in args.scheduler_conf.items()
        if key.endswith("_steps")
    }
    short = {"max_epoch": 1, "num_iters_per_epoch": updates * args.accum_grad}
    return merged(options, short, {"scheduler_conf": lengths})


def _trial(run: Experiment, name: str, options: Section, job: Job, rate: float) -> float:
    """The loss on dev. Its weights are deleted."""
    from espnet_geo.recipe.training import adapt
    from espnet_geo.training.task import DivergedError

    folder = rate_file(run, name).with_name(f"{rate:g}")
    if (result := folder.with_name(f"{rate:g}.json")).exists():
        return float(read_json(result)["loss"])
    store = job.group.store and job.group.store.with_name(f"{job.group.store.name}-{rate:g}")
    own = replace(job, group=job.group._replace(store=store))
    try:
        adapt(run, own, at_rate(options, rate), corpus_features(run), folder)
        history = History.read(folder / "espnet")
    except DivergedError:
        history = None
    loss = history.best_on_dev if history else math.inf
    log.info(f"  at a rate of {rate:g}, the loss on dev is {loss:.2f}")
    if job.group.is_main_process:
        write_json(result, {"loss": loss})
        for weights in [*folder.rglob("*.pth"), *folder.glob("*.safetensors")]:
            weights.unlink()
    return loss


def _search(run: Experiment, name: str, options: Section, job: Job) -> None:
    trial = partial(_trial, run, name, _shortened(run, options), job)
    losses = try_rates(rate_in(options), run.config.comparison.rate_step, trial)
    if not math.isfinite(losses[best := min(losses, key=losses.__getitem__)]):
        raise InputError(f"{name} diverged at every rate down to {best:g}; set a lower one")
    if job.group.is_main_process:
        write_json(rate_file(run, name), {"lr": best, "trials": list(losses.items())})
