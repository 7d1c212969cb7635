"""Stage 8: the heads, trained on the frozen encoder's stored output."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from omniio import kaldi as archives

from espnet_geo.errors import InputError
from espnet_geo.files import read_json
from espnet_geo.formats import kaldi
from espnet_geo.formats.utterance import Utterance
from espnet_geo.geo.bounds import Bounds
from espnet_geo.nn.heads import NEURAL_HEADS, HeadSettings
from espnet_geo.recipe.config import Config
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.planning import (
    archives_in,
    cache_folder,
    model_with,
    speech_files,
    tables_in,
)
from espnet_geo.recipe.stages import locator
from espnet_geo.recipe.stages.features import bounds_file
from espnet_geo.recipe.systems import systems_of
from espnet_geo.sources import code_digest
from espnet_geo.workflow import Job, Once, Step, Where, map_shards

if TYPE_CHECKING:
    from espnet_geo.backbones.base import Backbone

SHARD_SPEAKERS = 40
_SETS = ("train", "dev")
_HEAD_CODE = "espnet_geo.nn.heads."

log = logging.getLogger(__name__)


def plan(run: Experiment) -> Iterator[Step]:
    if run.has_places:
        yield from _neural_steps(run)
    if not run.is_repeat or "joint_ridge" in systems_of(run):
        yield from locator.plan(run)


def _neural_steps(run: Experiment) -> Iterator[Step]:
    labels = [run.data / name / table for name in _SETS for table in ("utt2spk", "utt2coords")]
    features = [run.features / name for name in _SETS]
    model, cached = model_with(run), set()
    for head, kind in NEURAL_HEADS.items():
        cache = cache_folder(run, kind.is_early)
        block = {"block": run.config.early_block} if kind.is_early else {}
        if cache not in cached:
            cached.add(cache)
            inputs = [*model, *labels, *(folder / "feats.scp" for folder in features)]
            inputs += tables_in(*run.untranscribed)
            bulk = [*archives_in(*features), *speech_files(*run.untranscribed)]
            work = partial(_cache_encoder, run, kind.is_early)
            yield Step(cache.name, work, block, inputs, [cache], bulk_inputs=bulk)
        yield Step(
            head,
            partial(_train, run, head),
            settings=asdict(run.config.schedule_of(head)) | {"seed": run.config.seed} | block,
            inputs=[model[-1], bounds_file(run), *(cache / f"{name}.json" for name in _SETS)],
            bulk_inputs=list(cache.glob("*.f16")),
            folders=[run.exp / head],
            outputs=[run.part(head), run.summary(head)],
            where=Where.PROCESS_GROUP,
            trains=True,
            side_by_side=True,
            code=f"{code_digest(_HEAD_CODE + kind.module, (_HEAD_CODE,))} {kind.settings}",
        )


def early_block(config: Config, backbone: "Backbone") -> int:
    block = max(1, backbone.blocks // 3) if config.early_block is None else config.early_block
    if not 1 <= block <= backbone.blocks:
        raise InputError(f"early_block is {block}; give 1 to {backbone.blocks}")
    return block


def _cache_encoder(run: Experiment, is_early: bool, job: Job) -> None:
    from espnet_geo.backbones.loading import load_backbone
    from espnet_geo.training.encoder_cache import by_speaker, encode_speakers, write_index

    backbone = Once(partial(load_backbone, run.exp / "finetuned"))
    on_device = Once(lambda: backbone().to(job.device))
    block = early_block(run.config, backbone()) if is_early else None
    folder = cache_folder(run, is_early)

    def encode(name: str, number: int, speakers: Sequence[list[Utterance]]) -> Iterable[Any]:
        features = archives.load_scp(str(run.features / name / "feats.scp"))
        path = folder / f"{name}.{number}.f16"
        return encode_speakers(path, on_device(), speakers, features, block)

    def encode_untranscribed(number: int, speakers: Sequence[list[Utterance]]) -> Iterable[Any]:
        inputs = on_device().inputs([utterance for own in speakers for utterance in own])
        found = ((utterance.id, on_device().features(speech)) for utterance, speech in inputs)
        features = {key: own.cpu().numpy() for key, own in found if own is not None}
        usable = filter(None, ([u for u in own if u.id in features] for own in speakers))
        path = folder / f"untranscribed.{number}.f16"
        return encode_speakers(path, on_device(), list(usable), features, block)

    for name in _SETS:
        stored = kaldi.Table(run.features / name / "feats.scp")
        speakers = by_speaker(u for u in kaldi.read_directory(run.data / name) if u.id in stored)
        label, work = f"{folder.name}_{name}", partial(encode, name)
        encoded = map_shards(job, label, work, speakers, most=SHARD_SPEAKERS)
        for source in run.untranscribed if name == "train" else ():
            speakers, label = (
                by_speaker(kaldi.read_directory(source)),
                f"{folder.name}_{source.name}",
            )
            encoded += map_shards(job, label, encode_untranscribed, speakers, most=SHARD_SPEAKERS)
        write_index(folder / f"{name}.json", backbone().width, encoded)


def _train(run: Experiment, name: str, job: Job) -> None:
    import torch
    from espnet2.train.distributed_utils import DistributedOption

    from espnet_geo.backbones.loading import load_backbone
    from espnet_geo.bundle import save_part
    from espnet_geo.recipe.training import count_trainable, distributed_options
    from espnet_geo.training.encoder_cache import EncoderCache
    from espnet_geo.training.heads import CropSampler, train_head

    backbone, bounds = load_backbone(run.exp / "finetuned"), Bounds(**read_json(bounds_file(run)))
    kind, schedule, seed = NEURAL_HEADS[name], run.config.schedule_of(name), run.config.seed
    if job.group.size > 1:
        DistributedOption(True, **distributed_options(job)).init_torch_distributed()
    torch.manual_seed(seed)
    block = early_block(run.config, backbone) if kind.is_early else None
    head = kind.build(backbone.width, replace(cast(HeadSettings, kind.settings), block=block))
    head.set_bounds(bounds)
    count_trainable(job, head.to(job.device), backbone, run.exp / name)
    caches = (EncoderCache(cache_folder(run, kind.is_early) / f"{part}.json") for part in _SETS)
    train, dev = (CropSampler(cache, schedule, job.device) for cache in caches)
    checkpoint = run.exp / name / "checkpoint.pth"
    error_km = train_head(head, train, dev, bounds, schedule, seed, checkpoint, job.group)
    log.info(f"  mean error on crops of dev speakers: {error_km:.1f} km")
    if job.group.is_main_process:
        save_part(run.part(name), kind.part, head, backbone.fingerprint, bounds)
