"""Stage 8: the heads, trained on the frozen encoder's stored output."""

import logging

import torch
from omniio import kaldi as archives

from espnet_geo.backbones.base import Backbone
from espnet_geo.backbones.loading import load_backbone
from espnet_geo.bundle import save_part
from espnet_geo.data import kaldi
from espnet_geo.errors import InputError
from espnet_geo.nn.device import device_for
from espnet_geo.nn.heads import distribution
from espnet_geo.nn.heads.base import Head, HeadSettings
from espnet_geo.nn.heads.regression import CoordinateHead
from espnet_geo.recipe.config import Config
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.training_steps import count_trainable
from espnet_geo.training.encoder_cache import EncoderCache, write_cache
from espnet_geo.training.head import Stretches, train_head

log = logging.getLogger(__name__)


def early_block(config: Config, backbone: Backbone) -> int:
    block = max(1, backbone.blocks // 3) if config.early_block is None else config.early_block
    if not 1 <= block <= backbone.blocks:
        raise InputError(f"early_block is {block}; give 1 to {backbone.blocks}")
    return block


def cache_encoder(run: Experiment, head: str) -> None:
    backbone = load_backbone(run.exp / "finetuned").to(device_for(run.ngpu))
    block = early_block(run.config, backbone) if head == "early" else None
    for name in ("train", "dev"):
        features = archives.load_scp(str(run.features / name / "feats.scp"))
        path = run.encoder_cache(head) / f"{name}.f16"
        write_cache(path, backbone, kaldi.read_directory(run.data / name), features, block)


def _untrained(run: Experiment, name: str, backbone: Backbone) -> Head:
    torch.manual_seed(run.config.seed)
    if name == "distribution":
        head = distribution.DistributionHead(backbone.width, distribution.SETTINGS)
        head.half_span_km = torch.tensor(run.bounds().half_span_km)
        return head
    block = early_block(run.config, backbone) if name == "early" else None
    return CoordinateHead(backbone.width, HeadSettings(block=block))


def train(run: Experiment, name: str) -> None:
    backbone, bounds = load_backbone(run.exp / "finetuned"), run.bounds()
    schedule, device = run.config.schedule_of(name), device_for(run.ngpu)
    head = _untrained(run, name, backbone).to(device)
    count_trainable(run, name, head, backbone)
    train, dev = (
        Stretches(EncoderCache(run.encoder_cache(name) / f"{part}.f16"), schedule, device)
        for part in ("train", "dev")
    )
    checkpoint = run.exp / name / "checkpoint.pth"
    error_km = train_head(head, train, dev, bounds, schedule, run.config.seed, checkpoint)
    log.info(f"  mean error on stretches of dev speakers: {error_km:.1f} km")
    save_part(run.part(name), head, backbone, bounds)
