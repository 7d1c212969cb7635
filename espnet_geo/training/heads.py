"""Training a head on random crops of one speaker."""

import copy
import logging
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, distributed
from torch.optim.lr_scheduler import LambdaLR

from espnet_geo.errors import InputError
from espnet_geo.files import replacing
from espnet_geo.geo.bounds import Bounds
from espnet_geo.geo.places import Place, distances_km
from espnet_geo.nn.heads.base import Head
from espnet_geo.progress import progress
from espnet_geo.training.encoder_cache import EncoderCache
from espnet_geo.training.history import History
from espnet_geo.training.schedule import HeadSchedule, check_schedule
from espnet_geo.workflow.job import SINGLE_PROCESS, ProcessGroup

DEV_BATCHES, CALIBRATION_BATCHES = 16, 200

log = logging.getLogger(__name__)


class Crops(NamedTuple):
    frames: Tensor
    lengths: Tensor
    places: list[Place]


def _learn_from(batch: Crops, head: Head, bounds: Bounds, group: ProcessGroup) -> Tensor:
    """Each process takes a share of the batch, and all end with the whole batch's gradients."""
    share = slice(group.rank, None, group.size)
    stats, places = head.pool(batch.frames[share], batch.lengths[share]), batch.places[share]
    loss = head.loss(stats, batch.frames.new_tensor(bounds.scale(places)))
    if group.size == 1:
        loss.backward()
        return loss.detach()
    (loss * len(places) / len(batch.places)).backward()
    for parameter in head.parameters():
        assert parameter.grad is not None
        distributed.all_reduce(parameter.grad)
    return loss.detach()


class CropSampler:
    """Draws crops whose duration is log-uniform. An epoch has as much as the set holds."""

    def __init__(self, cache: EncoderCache, schedule: HeadSchedule, device: str) -> None:
        self._cache, self._size, self._device = cache, schedule.batch_size, device
        seconds = np.array([schedule.min_seconds, schedule.max_seconds])
        self._limits = cache.frames_per_second * seconds
        self._speakers = [s for s in cache.speakers if s.frames >= self._limits[0]]
        if not self._speakers:
            raise InputError(
                f"no speaker has {schedule.min_seconds} s of speech; lower head.min_seconds"
            )
        self._frames = np.array([speaker.frames for speaker in self._speakers])
        mean_length = np.geomspace(self._limits[0], self._limits[1], 100).mean()
        crops = np.maximum(1, self._frames / mean_length).sum()
        self.batches = math.ceil(crops / self._size)

    def draw(self, batches: int, rng: np.random.Generator) -> Iterator[Crops]:
        for _ in range(batches):
            # One duration a batch, so that little is padding.
            wanted = math.ceil(math.exp(rng.uniform(*np.log(self._limits))))
            chosen = rng.choice(len(self._frames), self._size, p=self._frames / self._frames.sum())
            lengths = np.minimum(self._frames[chosen], wanted)
            speakers = [self._speakers[index] for index in chosen]
            frames = np.zeros((self._size, lengths.max(), self._cache.width), np.float16)
            for row, speaker, length in zip(frames, speakers, lengths, strict=True):
                start = rng.integers(speaker.frames - length + 1)
                row[:length] = self._cache.frames_of(speaker)[start : start + length]
            yield Crops(
                torch.from_numpy(frames).to(self._device).float(),
                torch.from_numpy(lengths).to(self._device),
                [speaker.place for speaker in speakers],
            )


@torch.no_grad()
def _dev_results(
    head: Head, dev: CropSampler, bounds: Bounds, batches: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The errors in km, the radii if the head gives any, and the crops' frames."""
    errors, radii, frames = [], [torch.zeros(0)], []
    head.eval()
    for batch in dev.draw(max(batches, dev.batches), np.random.default_rng(0)):
        stats = head.pool(batch.frames, batch.lengths)
        predicted = bounds.unscale(head.point(stats).cpu().numpy())
        errors.append(torch.tensor(distances_km(predicted, batch.places)))
        if head.has_radius:
            radii.append(head.radius_km(stats).cpu())
        frames.append(batch.lengths.cpu())
    return torch.cat(errors), torch.cat(radii), torch.cat(frames)


def train_head(
    head: Head,
    train: CropSampler,
    dev: CropSampler,
    bounds: Bounds,
    schedule: HeadSchedule,
    seed: int,
    checkpoint: Path,
    group: ProcessGroup = SINGLE_PROCESS,
) -> float:
    """Leave `head` at its best epoch on dev, and return the error there in km."""
    check_schedule(train.batches, 1, schedule.max_epoch, schedule.warmup_steps)
    if group.size > schedule.batch_size:
        raise InputError(f"head.batch_size is under the {group.size} processes; raise it")
    optimizer = torch.optim.AdamW(
        head.parameters(), schedule.lr, weight_decay=schedule.weight_decay, fused=True
    )
    steps = train.batches * schedule.max_epoch
    scheduler = LambdaLR(optimizer, lambda step: schedule.rate_factor(step, steps))
    best = copy.deepcopy(head)
    parts: dict[str, Any] = {"head": head, "best": best}
    parts |= {"optimizer": optimizer, "scheduler": scheduler}
    done, best_km, history = 0, math.inf, History(schedule.lr, dev_measure="km")
    if zipfile.is_zipfile(checkpoint):
        saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
        done, best_km = saved["epoch"], saved["best_km"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        history = History.read(checkpoint.parent) or history
        history.keep_epochs(done)
        log.info(f"  resuming after epoch {done}")

    for epoch in progress("epochs", range(done + 1, schedule.max_epoch + 1)):
        rng = np.random.default_rng([seed, epoch])
        torch.manual_seed(seed + epoch)  # so that a resumed run drops out alike
        head.train()
        losses = []
        for batch in train.draw(train.batches, rng):
            optimizer.zero_grad()
            losses.append(_learn_from(batch, head, bounds, group))
            optimizer.step()
            scheduler.step()
        error_km = float(_dev_results(head, dev, bounds, DEV_BATCHES)[0].mean())
        history.add_epoch([float(torch.stack(losses).mean())], train.batches)
        history.dev.append((history.updates, error_km))
        if error_km < best_km:
            best_km = error_km
            best.load_state_dict(head.state_dict())
        if group.is_main_process:
            history.write(checkpoint.parent)
            with replacing(checkpoint) as scratch:
                states = {name: part.state_dict() for name, part in parts.items()}
                torch.save({"epoch": epoch, "best_km": best_km, **states}, scratch)
    if best_km == math.inf:
        raise InputError("the head's error on dev was NaN in every epoch; lower head.lr")
    head.load_state_dict(best.state_dict())
    if head.has_radius:
        head.calibrate(*_dev_results(head, dev, bounds, CALIBRATION_BATCHES))
    return best_km
