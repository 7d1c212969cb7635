"""Stage 8: the heads, trained on the frozen encoder's stored output."""

import logging
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch
from espnet2.train.distributed_utils import DistributedOption
from omniio import kaldi as archives

from espnet_geo.backbones.base import Backbone
from espnet_geo.backbones.loading import load_backbone
from espnet_geo.bundle import save_part
from espnet_geo.data import kaldi
from espnet_geo.data.utterance import Utterance
from espnet_geo.errors import InputError
from espnet_geo.nn.device import cores_shared_by
from espnet_geo.nn.heads import distribution
from espnet_geo.nn.heads.base import Head, HeadSettings
from espnet_geo.nn.heads.regression import CoordinateHead
from espnet_geo.recipe.config import Config
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.jobs import Once, run_jobs
from espnet_geo.recipe.training_steps import count_trainable
from espnet_geo.training.encoder_cache import (
    EncoderCache,
    encode_speakers,
    speakers_in,
    write_index,
)
from espnet_geo.training.head import Stretches, train_head

SHARD_SPEAKERS = 40

log = logging.getLogger(__name__)


def early_block(config: Config, backbone: Backbone) -> int:
    block = max(1, backbone.blocks // 3) if config.early_block is None else config.early_block
    if not 1 <= block <= backbone.blocks:
        raise InputError(f"early_block is {block}; give 1 to {backbone.blocks}")
    return block


def cache_encoder(run: Experiment, head: str) -> None:
    backbone = Once(partial(load_backbone, run.exp / "finetuned"))
    on_device = Once(lambda: backbone().to(run.device))
    block = early_block(run.config, backbone()) if head == "early" else None
    folder = run.encoder_cache(head)

    def encode(name: str, number: int, speakers: Sequence[list[Utterance]]) -> Iterable[Any]:
        features = archives.load_scp(str(run.features / name / "feats.scp"))
        return encode_speakers(
            folder / f"{name}.{number}.f16", on_device(), speakers, features, block
        )

    for name in ("train", "dev"):
        stored = kaldi.Table(run.features / name / "feats.scp")
        speakers = speakers_in(u for u in kaldi.read_directory(run.data / name) if u.id in stored)
        with cores_shared_by(run.nj):
            label, work = f"{folder.name}_{name}", partial(encode, name)
            encoded = run_jobs(run, label, work, speakers, on_device=True, most=SHARD_SPEAKERS)
        write_index(folder / f"{name}.json", backbone().width, encoded)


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
    schedule, device, team = run.config.schedule_of(name), run.device, run.team
    if team.size > 1:
        DistributedOption(True, **team.distribution(bool(run.ngpu))).init_torch_distributed()
    head = _untrained(run, name, backbone).to(device)
    count_trainable(run, name, head, backbone)
    train, dev = (
        Stretches(EncoderCache(run.encoder_cache(name) / f"{part}.json"), schedule, device)
        for part in ("train", "dev")
    )
    checkpoint = run.exp / name / "checkpoint.pth"
    error_km = train_head(head, train, dev, bounds, schedule, run.config.seed, checkpoint, team)
    log.info(f"  mean error on stretches of dev speakers: {error_km:.1f} km")
    if team.leads:
        save_part(run.part(name), head, backbone, bounds)
