"""Stages 4 to 7: backbone, fine-tuning and adapters."""

import json
import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from espnet_geo.backbones.base import Backbone
from espnet_geo.backbones.loading import load_backbone, untrained
from espnet_geo.backbones.model_files import INDEX, bundle_files, read_config
from espnet_geo.backbones.sources import model_name
from espnet_geo.bundle import Bundle, save_part
from espnet_geo.data import kaldi
from espnet_geo.errors import InputError
from espnet_geo.files import copy_file, read_json, read_text, write_json, write_text
from espnet_geo.geo.bounds import Bounds
from espnet_geo.geo.places import Place
from espnet_geo.nn.adapters import Adapters, AdapterSettings
from espnet_geo.nn.gate_spread import gate_spread
from espnet_geo.nn.rules import rule_named
from espnet_geo.nn.warm_start import room_for, start_from
from espnet_geo.nn.weights import count_parameters, load_strictly, read_weights, write_weights
from espnet_geo.recipe.experiment import NOTE, STANDARD_SETS, Experiment
from espnet_geo.training import task

log = logging.getLogger(__name__)
Options = dict[str, Any]


def adopt_backbone(run: Experiment) -> None:
    assert run.backbone
    folder, choices = run.exp / "backbone", run.choices | read_json(run.language_file)
    load_backbone(run.backbone, choices).save(folder)
    for path in bundle_files(run.backbone):
        copy_file(path, folder / path.name)
    note = model_name(run.backbone) + "".join(f", {name} {c}" for name, c in choices.items())
    if (folder / INDEX).exists():
        note = f"a bundle ({read_json(folder / INDEX).get('note') or note})"
    write_text(folder / NOTE, note)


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
        backbone.allow_tokens(tokens_in(run.features / "train"))
        backbone.save(run.exp / "finetuned")


def tokens_in(features: Path) -> set[int]:
    texts = kaldi.Table(features / "text_int").values()
    return {int(token) for text in texts for token in text.split()}


def training_regions(run: Experiment) -> dict[Place, str]:
    train = kaldi.read_directory(run.data / "train") if run.has_places else []
    return {utterance.known_place: utterance.region for utterance in train}


def _earlier_bundle(run: Experiment, backbone: Backbone) -> Bundle:
    """The adapters that training goes on from, if the run's backbone is a bundle with any."""
    if not (run.backbone and run.continues_adapters):
        return Bundle(backbone)
    earlier = Bundle.load(run.backbone)
    if earlier.needs_place and not earlier.heads:
        raise InputError(f"{run.backbone}: has no head; fold its adapters in with `export --place`")
    return replace(earlier, backbone=backbone)


def untrained_adapters(run: Experiment, backbone: Backbone, options: Options) -> Adapters:
    settings = AdapterSettings(**options["low_rank"])
    rule, regions = rule_named(settings.rule), training_regions(run)
    if rule.needs_place and not regions:
        raise InputError(f"{settings.rule} needs a corpus with more places; leave it out")
    usual = list(rule.usual_targets or backbone.default_targets)
    own = rule.options_for(regions, Bounds.around(regions)) if regions else {}
    settings = replace(
        settings,
        targets=usual if settings.targets is None else settings.targets,
        options=settings.options | own,
    )
    earlier = _earlier_bundle(run, backbone)
    if not earlier.adapters:
        return Adapters(backbone.model, settings)
    torch.manual_seed(run.config.seed)
    adapters = Adapters(backbone.model, room_for(earlier.adapters, settings))
    start_from(earlier.adapters, earlier.bounds, adapters, list(regions))
    return adapters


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
    if run.continues_adapters:
        own["first_adapters"] = str(first := run.exp / stage / "first.safetensors")
        write_weights(first, adapters.state_dict())
    if "mixture" in options:
        own["mixture"] = _mixture(run, backbone, options["mixture"])
    _train(run, stage, backbone, adapters, options | own, sets[:2])
    if run.team.leads:
        save_part(run.part(stage), adapters, backbone, run.bounds_if_any())


def measure_gates(run: Experiment) -> None:
    bundle = Bundle(load_backbone(run.exp / "finetuned")).add(run.part("gloria"))
    assert bundle.adapters
    spread = gate_spread(bundle.adapters, bundle.coords(list(training_regions(run))))
    write_json(run.gate_spread_file, spread | {"rank": bundle.adapters.settings.rank})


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
