"""One real update on the run's device, so that a wrong build or too little memory shows at once."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import torch
from espnet2.train.trainer import autocast_args
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from espnet_geo.backbones.base import Backbone, padded
from espnet_geo.errors import InputError, first_line
from espnet_geo.formats import kaldi
from espnet_geo.formats.utterance import Utterance
from espnet_geo.nn.device import device_for
from espnet_geo.recipe.compared import compared, options_of
from espnet_geo.recipe.config import Candidate, Section
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.stages.features import first_backbone
from espnet_geo.recipe.training import untrained_adapters
from espnet_geo.training import task
from espnet_geo.training.model import TrainedModel


def _heaviest_trainings(run: Experiment) -> Iterator[tuple[str, Section]]:
    """Each with its set: the adapters' training, and one of all the weights if there is any."""
    config = run.config
    if (adapters := config.adapter_options(Candidate())).get("max_epoch") != 0:
        yield "train", adapters
    if "finetuned" in compared(run):
        yield "train", options_of(run, "finetuned")
    elif config.finetunes:
        yield "train", config.trainer_options(config.finetuning)
    elif not run.backbone:
        yield "standard_train", config.trainer_options(config.backbone_training)


def feature_frames(backbone: Backbone, utterances: Iterable[Utterance]) -> dict[str, int]:
    """By id, from the durations, as the features may not be stored yet."""
    return {u.id: max(1, round(u.seconds * backbone.features_per_second)) for u in utterances}


def _batch(backbone: Backbone, utterances: Sequence[Utterance]) -> list[Tensor]:
    found = ((own, backbone.features(speech)) for own, speech in backbone.inputs(utterances))
    usable = [(features, own.text) for own, features in found if features is not None]
    if not usable:
        return []
    features, texts = zip(*sorted(usable, key=lambda pair: -len(pair[0])), strict=True)
    ids = [torch.tensor(backbone.tokens.encode(text), dtype=torch.long) for text in texts]
    return [*padded(features), pad_sequence(ids, True, -1), torch.tensor([*map(len, ids)])]


def _update(run: Experiment, name: str, options: Section, device: str) -> None:
    """On the set's largest batch."""
    backbone, args = first_backbone(run), task.parse_options(options)
    by_id = {own.id: own for own in kaldi.read_directory(run.data / name)}
    frames = feature_frames(backbone, by_id.values())
    batches = task.batches_of(args, frames)
    keys = max(batches, key=lambda own: len(own) * max(frames[key] for key in own))
    if not (batch := _batch(backbone, [by_id[key] for key in keys])):
        return
    adapters = untrained_adapters(run, backbone, options) if "low_rank" in options else None
    model = TrainedModel(backbone, adapters, None, {}, args.bfloat16).to(device).train()
    [optimizer] = task.GeoTask.build_optimizers(args, model)
    with torch.autocast("cuda", enabled=args.use_amp and device == "cuda", **autocast_args):
        loss = model(*(part.to(device) for part in batch))[0]
    loss.backward()
    optimizer.step()
    loss.item()  # waits for a GPU


def _try_here(run: Experiment) -> None:
    device = device_for(min(1, run.resources.ngpu))
    for name, options in _heaviest_trainings(run):
        try:
            _update(run, name, options, device)
        except torch.OutOfMemoryError as error:
            raise InputError(
                "the largest batch does not fit in the GPU's memory; lower batch_bins or "
                "batch_size under `training`, and raise accum_grad to match"
            ) from error
        except RuntimeError as error:
            raise InputError(f"a trial step of training failed: {first_line(error)}") from error


def try_training(run: Experiment) -> None:
    if slurm := run.resources.slurm:
        slurm.run(run.exp, [partial(_try_here, run)], gpus=min(1, run.resources.ngpu))
    else:
        _try_here(run)
