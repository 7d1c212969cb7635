"""Pre-flight checks: disk, search and training options, and a trial step."""

import tempfile
from pathlib import Path

import torch

from espnet_geo.backbones.base import Backbone
from espnet_geo.bundle import Bundle
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.errors import InputError, first_line
from espnet_geo.files import require_space
from espnet_geo.formats import kaldi
from espnet_geo.formats.utterance import Utterance
from espnet_geo.nn.weights import count_parameters
from espnet_geo.recipe.compared import compared, options_of, stage_of
from espnet_geo.recipe.config import Candidate, Section
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.forecast import log_forecast
from espnet_geo.recipe.planning import cache_folder
from espnet_geo.recipe.stages.features import first_backbone
from espnet_geo.recipe.stages.heads import early_block
from espnet_geo.recipe.training import untrained_adapters
from espnet_geo.recipe.trial_step import feature_frames, try_training
from espnet_geo.training import task
from espnet_geo.training.schedule import check_schedule

# Of the weights: two checkpoints with Adam's moments, two epochs, and the result.
TRAINING_COPIES = 9
TRAINING_STAGES = (4, 5, 6, 7, 16, 17)


def _check_space(
    run: Experiment, stages: list[int], backbone: Backbone, sets: dict[str, list[Utterance]]
) -> None:
    rate = backbone.features_per_second
    frames = {name: rate * sum(u.seconds for u in utterances) for name, utterances in sets.items()}
    sample = next(backbone.inputs(sets["train"]))[1]
    features = backbone.features(sample)
    bins = 80 if features is None else features.size(1)
    weights = 4 * count_parameters(backbone.model)
    cache = 2 * backbone.width * (frames["train"] + frames["dev"]) / backbone.stride
    needs = [
        (3, run.features, 4 * bins * sum(frames.values())),
        (4, run.exp / "backbone", weights * (1 if run.backbone else TRAINING_COPIES)),
        (5, run.exp / "finetuned", weights * (TRAINING_COPIES if run.config.finetunes else 1)),
        *((8, cache_folder(run, is_early), cache) for is_early in (False, True) if run.has_places),
        (11, run.exp / "model", weights),
    ]
    if "joint" in compared(run):
        whole = {5: stage_of("finetuned"), 7: "joint"}
        needs += [(stage, run.exp / own, weights * TRAINING_COPIES) for stage, own in whole.items()]
    repeated = [need for need in needs if 3 < need[0] < 11]
    for repeat in run.repeats:
        needs += [(stage, repeat.exp / folder.name, size) for stage, folder, size in repeated]
    coming = ((folder, size) for stage, folder, size in needs if stage in stages)
    more = (size - sum(path.lstat().st_size for path in own.rglob("*")) for own, size in coming)
    require_space(run.exp, sum(max(0, size) for size in more), "the stages to come")


def _check_links(folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        try:
            Path(scratch, "link").symlink_to("target")
        except OSError as error:
            raise InputError(
                f"{folder}: takes no symbolic links, which ESPnet's trainer makes; on Windows turn "
                "on Developer Mode, and otherwise work on another disk"
            ) from error


def _check_options(options: Section, frames: dict[str, int]) -> None:
    if (args := task.parse_options(options)).max_epoch == 0:
        return
    try:
        [optimizer] = task.GeoTask.build_optimizers(args, torch.nn.Linear(1, 1))
        kind = args.scheduler and task.SCHEDULERS[args.scheduler]
        scheduler = kind and kind(optimizer, **args.scheduler_conf)
        batches = task.batches_an_epoch(args, frames)
    except (TypeError, ValueError, LookupError) as error:
        raise InputError(f"a training option does not fit: {first_line(error)}") from error
    check_schedule(batches, args.accum_grad, args.max_epoch, getattr(scheduler, "warmup_steps", 0))


def check_training(run: Experiment, stages: list[int]) -> None:
    config, backbone = run.config, first_backbone(run)
    sets = {name: kaldi.read_directory(run.data / name) for name in run.training_sets}
    _check_space(run, stages, backbone, sets)
    Recognizer(Bundle(backbone), **config.search_for(backbone.is_hybrid))
    early_block(config, backbone)
    trainings = [("train", config.trainer_options(config.finetuning))]
    if not run.backbone:
        trainings.append(("standard_train", config.trainer_options(config.backbone_training)))
    if "finetuned" in compared(run):
        trainings.append(("train", options_of(run, "finetuned")))
    composed = [config.composition.adapter] if config.composition.composed_per_recorded else []
    for candidate in (Candidate(), *config.compare_adapters, *composed):
        trainings.append(("train", options := config.adapter_options(candidate)))
        if options.get("max_epoch") == 0 and any(stage > 5 for stage in stages):
            raise InputError("the adapters' max_epoch is 0; raise it, or give --stop_stage 5")
        needs_place = untrained_adapters(run, backbone, options).needs_place
        if needs_place and candidate is config.composition.adapter:
            raise InputError("composed speech has no place; use an adapter that needs none")
    for name, options in trainings:
        _check_options(options, feature_frames(backbone, sets[name]))
    if any(stage in TRAINING_STAGES for stage in stages):
        _check_links(run.exp)
        try_training(run)
    if run.backbone:
        log_forecast(run, stages, backbone, sets)
