"""Stages 4 to 7: backbone, fine-tuning and adapters."""

import json
import logging
from dataclasses import asdict, replace
from typing import Any

from torch import nn

from espnet_geo.backbones.base import Backbone
from espnet_geo.backbones.loading import load_backbone, untrained
from espnet_geo.backbones.model_files import read_config
from espnet_geo.backbones.sources import model_name
from espnet_geo.bundle import save_part
from espnet_geo.data import kaldi
from espnet_geo.files import read_text, write_text
from espnet_geo.geo.bounds import Bounds
from espnet_geo.geo.places import Place
from espnet_geo.nn.adapters import Adapters, AdapterSettings
from espnet_geo.nn.rules import rule_named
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
    if run.team.leads:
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
    if run.team.leads:
        backbone.save(run.exp / "finetuned")


def training_regions(run: Experiment) -> dict[Place, str]:
    return {u.known_place: u.region for u in kaldi.read_directory(run.data / "train")}


def untrained_adapters(run: Experiment, backbone: Backbone, options: Options) -> Adapters:
    settings = AdapterSettings(**options["low_rank"])
    rule, regions = rule_named(settings.rule), training_regions(run)
    usual = list(rule.usual_targets or backbone.default_targets)
    settings = replace(
        settings,
        targets=usual if settings.targets is None else settings.targets,
        options=settings.options | rule.options_for(regions, Bounds.around(regions)),
    )
    return Adapters(backbone.model, settings)


def _mixture(run: Experiment, backbone: Backbone, sources: Options) -> Options:
    one, two = map(backbone.tokens.encode, ("a", "a a"))
    return sources | {
        **{name: str(run.features / sources[name]) for name in ("recorded", "first", "second")},
        "features_per_second": float(backbone.features_per_second),
        "max_seconds": float(backbone.max_seconds),
        "space": two[len(one) : -len(one)],
    }


def train_adapters(run: Experiment, stage: str, options: Options, sets: tuple[str, ...]) -> None:
    backbone = load_backbone(start := run.exp / "finetuned")
    adapters = untrained_adapters(run, backbone, options)
    own = {"backbone": str(start), "low_rank": asdict(adapters.settings)}
    if "mixture" in options:
        own["mixture"] = _mixture(run, backbone, options["mixture"])
    _train(run, stage, backbone, adapters, options | own, sets[:2])
    if run.team.leads:
        save_part(run.part(stage), adapters, backbone, run.bounds())


def _train(
    run: Experiment,
    stage: str,
    backbone: Backbone,
    learning: nn.Module,
    options: Options,
    sets: tuple[str, ...] = ("train", "dev"),
) -> None:
    """Train in `exp/NAME/stage/espnet`, and put the chosen weights into the leader's `learning`."""
    count_trainable(run, stage, learning, backbone)
    train_set, dev_set = (run.features / name for name in sets)
    weights = task.train(
        backbone.trainer_settings() | options | run.team.distribution(bool(run.ngpu)),
        run.exp / stage / "espnet",
        train_set,
        dev_set,
    )
    if run.team.leads:
        load_strictly(learning, read_weights(weights)[0], weights, stage)


def count_trainable(run: Experiment, stage: str, learning: nn.Module, backbone: Backbone) -> None:
    trainable, whole = count_parameters(learning), count_parameters(backbone.model)
    log.info(f"  trainable parameters: {trainable:,} ({trainable / whole:.2%} of the backbone's)")
    if run.team.leads:
        write_text(run.summary(stage), json.dumps({"trainable": trainable, "backbone": whole}))
