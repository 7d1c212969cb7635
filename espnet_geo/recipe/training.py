"""What the stages that train share. It needs torch, so steps import it when they run."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import torch
from torch import nn

from espnet_geo.backbones.base import Backbone
from espnet_geo.backbones.loading import load_backbone
from espnet_geo.bundle import Bundle
from espnet_geo.errors import InputError
from espnet_geo.files import write_text
from espnet_geo.formats import kaldi
from espnet_geo.geo.bounds import Bounds
from espnet_geo.geo.places import Place
from espnet_geo.nn.adapters import Adapters, AdapterSettings
from espnet_geo.nn.rules import rule_named
from espnet_geo.nn.warm_start import room_for, start_from
from espnet_geo.nn.weights import (
    State,
    count_parameters,
    load_strictly,
    read_weights,
    write_weights,
)
from espnet_geo.recipe.config import Candidate, Section
from espnet_geo.recipe.experiment import SUMMARY, Experiment
from espnet_geo.training import task
from espnet_geo.training.model import learning_part
from espnet_geo.workflow import Job

log = logging.getLogger(__name__)


def _earlier_bundle(run: Experiment, backbone: Backbone) -> Bundle:
    """The adapters that training goes on from."""
    assert run.backbone
    same = None if run.config.finetunes else backbone  # fine-tuning changes the fingerprint
    earlier = Bundle.load(run.backbone.folder, same)
    if earlier.needs_place and not earlier.heads:
        raise InputError(
            f"{run.backbone.name}: has no head; fold its adapters in with `export --place`"
        )
    return earlier


def training_regions(run: Experiment) -> dict[Place, str]:
    train = kaldi.read_directory(run.data / "train") if run.has_places else []
    return {utterance.known_place: utterance.region for utterance in train}


def untrained_adapters(run: Experiment, backbone: Backbone, options: Section) -> Adapters:
    settings = AdapterSettings(**options["low_rank"])
    rule, regions = rule_named(settings.rule), training_regions(run)
    if rule.needs_place and not regions:
        raise InputError(f"{settings.rule} needs a corpus with more places; leave it out")
    usual = list(rule.usual_targets or backbone.default_targets)
    own = rule.options_for(regions, Bounds.around(regions)) if regions else {}
    targets = usual if settings.targets is None else settings.targets
    settings = replace(settings, targets=targets, options=settings.options | own)
    if not run.continues_adapters:
        return backbone.new_adapters(settings)
    earlier = _earlier_bundle(run, backbone)
    assert earlier.adapters
    torch.manual_seed(run.config.seed)
    adapters = backbone.new_adapters(room_for(earlier.adapters, settings))
    start_from(earlier.adapters, earlier.bounds, adapters, list(regions))
    return adapters


def train(
    job: Job,
    backbone: Backbone,
    learning: nn.Module,
    options: Section,
    features: Sequence[Path],
    folder: Path,
) -> None:
    """Train on the first folder of `features`, and validate on the second.

    The chosen weights go into the main process's `learning`.
    """
    count_trainable(job, learning, backbone, folder)
    if "mixture" in options:
        facts = {"space": backbone.tokens.separator, "max_seconds": backbone.max_seconds}
        facts["features_per_second"] = backbone.features_per_second
        options = options | {"mixture": options["mixture"] | facts}
    options = backbone.trainer_settings() | options | distributed_options(job)
    weights = task.train(options, folder / "espnet", features[0], features[1])
    if job.group.is_main_process:
        load_strictly(learning, read_weights(weights)[0], weights, job.step)


def adapt(
    run: Experiment, job: Job, options: Section, features: Sequence[Path], folder: Path
) -> tuple[Backbone, Adapters | None]:
    """Stage 5's model and any adapters. The main process has them as they were trained."""
    backbone, adapters = load_backbone(start := run.exp / "finetuned"), None
    options, is_joint = options | {"backbone": str(start)}, bool(options.get("backbone_lr"))
    if "low_rank" in options:
        adapters = untrained_adapters(run, backbone, options)
        options["low_rank"] = asdict(adapters.settings)
    learning = learning_part(backbone.model, adapters, is_joint)
    if run.continues_adapters:
        first = learning.state_dict() if adapters else _with_earlier_adapters(run, backbone)
        write_weights(path := folder / "first.safetensors", first)
        options["first_weights"] = str(path)
    train(job, backbone, learning, options, features, folder)
    return backbone, adapters


def _with_earlier_adapters(run: Experiment, backbone: Backbone) -> State:
    """The backbone's weights, with those folded in as LoRA would start."""
    plain = untrained_adapters(run, backbone, run.config.adapter_options(Candidate()))
    state: State = plain.fold(backbone.model, plain.gates(None)).state_dict()
    return state


def distributed_options(job: Job) -> dict[str, object]:
    """As ESPnet's DistributedOption takes them."""
    store = job.group.store or Path()
    return {
        "ngpu": min(1, job.ngpu),
        "multiprocessing_distributed": False,
        "dist_backend": "nccl" if job.ngpu else "gloo",
        "dist_init_method": f"file:///{store.as_posix().lstrip('/')}",  # Windows has a drive there
        "dist_world_size": job.group.size,
        "dist_rank": job.group.rank,
        "local_rank": job.group.local_rank,
    }


def count_trainable(job: Job, learning: nn.Module, backbone: Backbone, folder: Path) -> None:
    trainable, whole = count_parameters(learning), count_parameters(backbone.model)
    log.info(f"  trainable parameters: {trainable:,} ({trainable / whole:.2%} of the backbone's)")
    if job.group.is_main_process:
        write_text(folder / SUMMARY, json.dumps({"trainable": trainable, "backbone": whole}))
