"""The steps of a compared training: the search on dev for its learning rate, and then itself."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from espnet_geo.errors import InputError
from espnet_geo.files import read_json, write_json
from espnet_geo.formats import kaldi
from espnet_geo.geo.bounds import Bounds
from espnet_geo.geo.places import Place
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
from espnet_geo.recipe.planning import tables_in
from espnet_geo.recipe.stages.decode import dev_rate, dev_sample, searches
from espnet_geo.recipe.stages.features import bounds_file
from espnet_geo.training.history import History
from espnet_geo.workflow import Job, Step

if TYPE_CHECKING:
    from espnet_geo.bundle import Bundle

MOST_TRIALS = 7
LEAST_TRIAL_UPDATES = 50  # in fewer, a ruinous rate may have no time to show

log = logging.getLogger(__name__)


def compared_steps(run: Experiment, name: str) -> Iterator[Step]:
    """The search for a training's rate, if it has one, and then that training."""
    if is_searched(run, name) and not run.is_repeat:
        options, comparison = usual_options(run, name), run.config.comparison
        search: Section = {"rate_step": comparison.rate_step}
        search["trial_share"] = comparison.trial_share
        step = _step(run, name, options)
        if comparison.choose_by == "wer":
            search["decoding"] = run.config.decoding
            step = replace(step, inputs=[*step.inputs, *tables_in(run.data / "dev")])
        yield replace(
            step,
            name=f"rate_{name}",
            run=partial(_search, run, name, options),
            settings=options | search,
            folders=[rate_file(run, name).parent],
            outputs=[rate_file(run, name)],
            trains=False,
        )
    yield replace(compared_step(run, name), side_by_side=True)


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

    args = task.parse_options(options)
    batches = task.batches_an_epoch(args, kaldi.Table(run.features / "train" / "speech_shape"))
    in_full = args.max_epoch * (batches // args.accum_grad)
    share = max(run.config.comparison.trial_share, LEAST_TRIAL_UPDATES / in_full)
    if share >= 1:
        return options
    updates = math.ceil(round(share * in_full, 6))
    lengths = {
        key: math.ceil(share * steps)
        for key, steps in args.scheduler_conf.items()
        if key.endswith("_steps")
    }
    short = {"max_epoch": 1, "num_iters_per_epoch": updates * args.accum_grad}
    return merged(options, short, {"scheduler_conf": lengths})


def _wer_on_dev(run: Experiment, job: Job, bundle: "Bundle", options: Section) -> float:
    """With its best search, and at the places that training gave it."""
    from espnet_geo.recipe.decoding import Decoder

    utterances, places = dev_sample(run), None
    if bundle.needs_place:
        bundle.bounds = bounds = Bounds(**read_json(bounds_file(run)))
        fixed = Place(bounds.lat, bounds.lon) if options.get("fixed_place") else None
        places = {utterance.id: fixed or utterance.known_place for utterance in utterances}
    bundle.search, wers = run.config.search_for(bundle.backbone.is_hybrid), []
    for number, search in enumerate(searches(run, bundle.backbone.is_hybrid)):
        decoder = Decoder(job, lambda: bundle, **search)
        label = f"{job.step}_{rate_in(options):g}_{number}"
        wers.append(dev_rate(run, decoder.decode(label, utterances, places)))
    return min(wers)


def _measure(run: Experiment, job: Job, options: Section, folder: Path) -> float:
    """Train, and in the main process judge the result on dev."""
    from espnet_geo.bundle import Bundle
    from espnet_geo.recipe.training import adapt
    from espnet_geo.training.task import DivergedError

    try:
        backbone, adapters = adapt(run, job, options, corpus_features(run), folder)
    except DivergedError:
        return math.inf
    history = History.read(folder / "espnet")
    if not (job.group.is_main_process and history and math.isfinite(history.best_on_dev)):
        return math.inf
    if run.config.comparison.choose_by == "loss":
        return history.best_on_dev
    return _wer_on_dev(run, job, Bundle(backbone, adapters and adapters.eval()), options)


def _trial(run: Experiment, name: str, options: Section, job: Job, rate: float) -> float:
    """The loss or WER on dev. The trial's weights are deleted."""
    from torch.distributed import FileStore  # type: ignore[attr-defined]

    folder, group = rate_file(run, name).with_name(f"{rate:g}"), job.group
    if (finished := folder / "dev.json").exists():
        return float(read_json(finished)["value"])
    store = group.store and group.store.with_name(f"{group.store.name}-{rate:g}")
    own = replace(job, group=group._replace(store=store))
    value = _measure(run, own, at_rate(options, rate), folder)
    if group.size > 1:  # all must go on to the same rate
        shared = FileStore(f"{store}-result", group.size)
        shared.set_timeout(timedelta(days=1))
        if group.is_main_process:
            shared.set("value", str(value))
        value = float(shared.get("value"))
    if group.is_main_process:
        log.info(f"  at a rate of {rate:g}: {run.config.comparison.choose_by} {value:.2f} on dev")
        write_json(finished, {"value": value})
        for weights in [*folder.rglob("*.pth"), *folder.glob("*.safetensors")]:
            weights.unlink()
    return value


def _search(run: Experiment, name: str, options: Section, job: Job) -> None:
    trial = partial(_trial, run, name, _shortened(run, options), job)
    values = try_rates(rate_in(options), run.config.comparison.rate_step, trial)
    if not math.isfinite(values[best := min(values, key=values.__getitem__)]):
        raise InputError(f"{name} diverged at every rate down to {best:g}; set a lower one")
    if job.group.is_main_process:
        write_json(rate_file(run, name), {"lr": best, "trials": list(values.items())})
