"""Training the coordinate head on stretches of one speaker."""

import copy
import logging
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from espnet2.schedulers.warmup_lr import WarmupLR
from torch import Tensor

from espnet_geo.errors import InputError
from espnet_geo.files import replacing
from espnet_geo.geo.bounds import Bounds
from espnet_geo.geo.places import Place, distance_km
from espnet_geo.nn.head import CoordinateHead
from espnet_geo.progress import progress
from espnet_geo.training.encoder_cache import EncoderCache
from espnet_geo.training.head_schedule import HeadSchedule
from espnet_geo.training.trainer import check_schedule

MIN_DEV_BATCHES = 16

log = logging.getLogger(__name__)


class Batch(NamedTuple):
    frames: Tensor
    lengths: Tensor
    places: list[Place]


class Stretches:
    """Draws stretches whose duration is log-uniform. An epoch hears as much as the set holds."""

    def __init__(self, cache: EncoderCache, schedule: HeadSchedule, device: str) -> None:
        self._cache, self._size, self._device = cache, schedule.batch_size, device
        self._limits = cache.frames_per_second * np.array(
            [schedule.min_seconds, schedule.max_seconds]
        )
        self._speakers = [
            speaker for speaker in cache.speakers if speaker.frames >= self._limits[0]
        ]
        if not self._speakers:
            raise InputError(
                f"no speaker has {schedule.min_seconds} s of speech; lower head.min_seconds"
            )
        self._frames = np.array([speaker.frames for speaker in self._speakers])
        mean_length = np.geomspace(self._limits[0], self._limits[1], 100).mean()
        stretches = np.maximum(1, self._frames / mean_length).sum()
        self.batches = math.ceil(stretches / self._size)

    def draw(self, batches: int, rng: np.random.Generator) -> Iterator[Batch]:
        for _ in range(batches):
            # One duration a batch, so that little is padding.
            wanted = math.ceil(math.exp(rng.uniform(*np.log(self._limits))))
            chosen = rng.choice(len(self._frames), self._size, p=self._frames / self._frames.sum())
            lengths = np.minimum(self._frames[chosen], wanted)
            speakers = [self._speakers[index] for index in chosen]
            frames = np.zeros((self._size, lengths.max(), self._cache.frames.shape[1]), np.float16)
            for row, speaker, length in zip(frames, speakers, lengths, strict=True):
                start = speaker.first_frame + rng.integers(speaker.frames - length + 1)
                row[:length] = self._cache.frames[start : start + length]
            yield Batch(
                torch.from_numpy(frames).to(self._device).float(),
                torch.from_numpy(lengths).to(self._device),
                [speaker.place for speaker in speakers],
            )


@torch.no_grad()
def _mean_error_km(head: CoordinateHead, dev: Stretches, bounds: Bounds) -> float:
    errors: list[float] = []
    for batch in dev.draw(max(MIN_DEV_BATCHES, dev.batches), np.random.default_rng(0)):
        predicted = bounds.unscale(head(batch.frames, batch.lengths).cpu().numpy())
        errors += map(distance_km, predicted, batch.places)
    return fmean(errors)


def train_head(
    head: CoordinateHead,
    train: Stretches,
    dev: Stretches,
    bounds: Bounds,
    schedule: HeadSchedule,
    seed: int,
    checkpoint: Path,
) -> float:
    """Leave `head` at its best epoch on dev, and return the error there in km."""
    check_schedule(train.batches, 1, schedule.max_epoch, schedule.warmup_steps)
    optimizer = torch.optim.Adam(head.parameters(), schedule.lr)
    scheduler = WarmupLR(optimizer, schedule.warmup_steps)
    best = copy.deepcopy(head)
    parts = {"head": head, "best": best, "optimizer": optimizer, "scheduler": scheduler}
    done, best_km = 0, math.inf
    if zipfile.is_zipfile(checkpoint):
        saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
        done, best_km = saved["epoch"], saved["best_km"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        log.info(f"  resuming after epoch {done}")

    for epoch in progress("epochs", range(done + 1, schedule.max_epoch + 1)):
        for batch in train.draw(train.batches, np.random.default_rng([seed, epoch])):
            predicted = head(batch.frames, batch.lengths)
            targets = predicted.new_tensor(bounds.scale(batch.places))
            optimizer.zero_grad()
            torch.nn.functional.smooth_l1_loss(predicted, targets).backward()
            optimizer.step()
            scheduler.step()
        error_km = _mean_error_km(head, dev, bounds)
        log.debug(f"epoch {epoch}: {error_km:.2f} km on dev")
        if error_km < best_km:
            best_km = error_km
            best.load_state_dict(head.state_dict())
        with replacing(checkpoint) as scratch:
            states = {name: part.state_dict() for name, part in parts.items()}
            torch.save({"epoch": epoch, "best_km": best_km, **states}, scratch)
    head.load_state_dict(best.state_dict())
    return best_km
