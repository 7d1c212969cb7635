"""Training settings that follow the backbone's family and the size of the corpus."""

import math
from dataclasses import replace

from espnet_geo.corpus.choose_split import LEAST_HELD_OUT, LEAST_PLACES, held_out_by
from espnet_geo.corpus.split import Unit, inseparable_groups
from espnet_geo.files import read_state
from espnet_geo.formats import kaldi
from espnet_geo.formats.utterance import SETS
from espnet_geo.recipe.config import Config, Section, merged
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.workflow.job import Resources

MOST_UPDATES_AN_EPOCH = 2000  # so that a large corpus is checked, and saved, often enough
# In a training of fewer updates than this, the gates learn faster, or they would stay nearly flat.
GATE_UPDATES, MOST_GATE_GAIN = 6000, 30
PATIENCE = 3  # epochs with no lower loss on dev


def _specaug(seconds: float) -> Section:
    """Masks for utterances of about that length, narrow enough to leave each word audible."""
    masks = {
        "apply_time_warp": False,
        "num_freq_mask": 2,
        "freq_mask_width_range": [0, 15],
        "num_time_mask": math.ceil(seconds / 3),
        "time_mask_width_range": [0, 25],
    }
    return {"specaug": "specaug", "specaug_conf": masks}


def _updates(options: Section, count: int) -> int:
    batches = options["num_iters_per_epoch"] or count // options["batch_size"]
    return max(1, int(options["max_epoch"] * (batches // options["accum_grad"])))


def _stage(config: Config, given: Section, fitted: Section, passes: int, count: int) -> Section:
    """A stage's options for `count` utterances. What the configuration gives has the last word."""
    explicit = merged(config.training, given)
    options = merged(fitted, explicit)
    batches = explicit.get("num_iters_per_epoch") or max(1, count // options["batch_size"])
    accum = min(options["accum_grad"], batches)
    updates = batches // accum
    parts = math.ceil(updates / MOST_UPDATES_AN_EPOCH)
    length = {
        "accum_grad": accum,
        "max_epoch": passes * parts,
        "num_iters_per_epoch": updates // parts * accum,
    }
    options = merged(options, length, explicit)
    if explicit.keys() & {"scheduler", "scheduler_conf"}:
        return {"scheduler": "warmuplr"} | options
    steps = _updates(options, count)
    shape = {"warmup_ratio": 0.1, "hold_ratio": 0.3, "decay_ratio": 0.6, "final_lr_scale": 0.05}
    return options | {"scheduler": "tristagelr", "scheduler_conf": shape | {"max_steps": steps}}


def fitted_config(
    run: Experiment, seconds: float, count: int, resources: Resources | None = None
) -> Config:
    """Fill in what the configuration leaves open, for `count` utterances of `seconds` in all."""
    from espnet_geo.backbones.espnet.backbone import EspnetBackbone

    config, family = run.config, run.backbone.family if run.backbone else EspnetBackbone
    size = next(size for size in family.training_defaults if seconds <= 3600 * size.hours)
    mean_seconds = seconds / count
    an_update = max(1, round(size.batch_seconds / mean_seconds))
    resources = resources or run.resources
    fitting = family.training_batch[resources.device]
    at_once = min(count, max(resources.processes, min(an_update, fitting)))
    shared = {
        "batch_type": "sorted",
        "batch_size": at_once,
        "accum_grad": max(1, an_update // at_once),
        "patience": PATIENCE,
        **(_specaug(mean_seconds) if size.masked else {}),
    }
    adapting = shared | {"optim_conf": {"lr": size.lr}}
    tuning_passes = 0 if run.continues_adapters else size.finetuning_passes
    adapting = _stage(config, config.adapter_training, adapting, size.passes, count)
    gain = min(MOST_GATE_GAIN, max(1, round(GATE_UPDATES / _updates(adapting, count))))
    adapters = config.adapters
    adapters = replace(
        adapters, rank=adapters.rank or size.rank, gate_gain=adapters.gate_gain or gain
    )
    finetuning = _stage(config, config.finetuning, shared, tuning_passes, count)
    return replace(config, finetuning=finetuning, adapter_training=adapting, adapters=adapters)


def fitted_run(run: Experiment, as_trained: bool = False) -> Experiment:
    """The run with what follows from its training set, once there is one.

    `as_trained` fits it to the devices that it was trained on, as it may be decoded on others.
    """
    if not all((run.data / name / "utt2spk").exists() for name in SETS):
        return run
    sets = {name: kaldi.read_directory(run.data / name) for name in SETS}
    train, dev, test = ({u.place for u in sets[name] if u.place} for name in SETS)
    units = {held_out_by(run.data / name) for name in ("dev", "test")}
    placed = [u for u in (*sets["train"], *sets["dev"]) if u.place]
    placed += [u for folder in run.untranscribed for u in kaldi.read_directory(folder)]
    run = replace(run, can_locate=len(inseparable_groups(placed)) >= LEAST_HELD_OUT)
    if not any(utterance.text for utterance in sets["train"]):
        return replace(run, has_text=False, has_places=False)
    has_places = bool(len(train) >= LEAST_PLACES and dev and test and units == {Unit.PLACE})
    seconds, config = sum(utterance.seconds for utterance in sets["train"]), run.config
    run = replace(run, may_finetune=config.finetunes)
    if config.fit_to_corpus:
        trained = read_state(run.workflow.record_file("finetuned")) if as_trained else {}
        devices = {name: trained[name] for name in ("ngpu", "num_nodes") if name in trained}
        config = fitted_config(run, seconds, len(sets["train"]), replace(run.resources, **devices))
    return replace(run, config=config, has_places=has_places)
