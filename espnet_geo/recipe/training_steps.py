"""Stages 4 to 7: backbone, fine-tuning and adapters."""

import json
import logging
from typing import Any

from torch import nn

from espnet_geo.backbones.base import Backbone
from espnet_geo.backbones.loading import load_backbone, untrained
from espnet_geo.backbones.model_files import read_config
from espnet_geo.backbones.sources import model_name
from espnet_geo.bundle import save_part
from espnet_geo.files import read_text, write_text
from espnet_geo.nn.adapters import Adapters, AdapterSettings
from espnet_geo.nn.device import device_for
from espnet_geo.nn.weights import count_parameters, load_strictly, read_weights
from espnet_geo.recipe.experiment import NOTE, STANDARD_SETS, Experiment
from espnet_geo.training import task

log = logging.getLogger(__name__)
Options = dict[str, Any]


def adopt_backbone(run: Experiment) -> None:
    assert run.backbone
    load_backbone(run.backbone, run.choices).save(run.exp / "backbone")
    chosen = "".join(f", {name} {value}" for name, value in run.choices.items())
    write_text(run.exp / "backbone" / NOTE, model_name(run.backbone) + chosen)


def train_backbone(run: Experiment, options: Options) -> None:
    backbone = untrained(read_config(run.untrained_config), run.untrained_config)
    start = {"backbone": str(run.untrained_config)}
    _train(run, "backbone", backbone, backbone.model, options | start, STANDARD_SETS)
    backbone.save(run.exp / "backbone")
    speech = read_text(run.data / "standard" / NOTE)
    write_text(run.exp / "backbone" / NOTE, f"trained in this run on {speech}")


def finetune(run: Experiment, options: Options) -> None:
    backbone = load_backbone(start := run.exp / "backbone")
    if options.get("max_epoch") == 0:
        log.info("  max_epoch is 0, so the backbone stays as it is")
        count_trainable(run, "finetuned", nn.Module(), backbone)
    else:
        _train(run, "finetuned", backbone, backbone.model, options | {"backbone": str(start)})
    backbone.save(run.exp / "finetuned")


def train_adapters(run: Experiment, options: Options) -> None:
    backbone = load_backbone(start := run.exp / "finetuned")
    settings = options["low_rank"] | {
        "targets": run.config.adapters.targets_on(backbone.default_targets)
    }
    adapters = Adapters(backbone.model, AdapterSettings(**settings))
    rule, own = adapters.settings.rule, {"backbone": str(start), "low_rank": settings}
    _train(run, rule, backbone, adapters, options | own)
    save_part(run.part(rule), adapters, backbone, run.bounds())


def _train(
    run: Experiment,
    stage: str,
    backbone: Backbone,
    learning: nn.Module,
    options: Options,
    sets: tuple[str, str] = ("train", "dev"),
) -> None:
    """Train in `exp/NAME/stage/espnet`, and put the chosen weights into `learning`."""
    device_for(run.ngpu)
    count_trainable(run, stage, learning, backbone)
    devices = {"ngpu": run.ngpu, "multiprocessing_distributed": run.ngpu > 1}
    train_set, dev_set = (run.features / name for name in sets)
    weights = task.train(
        backbone.trainer_settings() | options | devices,
        run.exp / stage / "espnet",
        train_set,
        dev_set,
    )
    load_strictly(learning, read_weights(weights)[0], weights, stage)


def count_trainable(run: Experiment, stage: str, learning: nn.Module, backbone: Backbone) -> None:
    trainable, whole = count_parameters(learning), count_parameters(backbone.model)
    log.info(f"  trainable parameters: {trainable:,} ({trainable / whole:.2%} of the backbone's)")
    write_text(run.summary(stage), json.dumps({"trainable": trainable, "backbone": whole}))
