"""Schedules of training. Free of torch, so that reading a configuration is quick."""

import logging
import math
from dataclasses import dataclass

from espnet_geo.errors import InputError

log = logging.getLogger(__name__)


def check_schedule(batches: int, accum_grad: int, epochs: int, warmup_steps: float) -> None:
    if batches < accum_grad:
        raise InputError(
            f"accum_grad is {accum_grad}, but an epoch has {batches} batches, "
            "so nothing would be learnt; lower accum_grad or the batch size"
        )
    if warmup_steps > (updates := epochs * (batches // accum_grad)):
        log.warning(f"The warm-up of {warmup_steps} updates is longer than the run's {updates}.")


@dataclass
class HeadSchedule:
    max_epoch: int = 50
    batch_size: int = 128
    lr: float = 0.001
    warmup_steps: int = 1500
    anneal: bool = False  # after the warm-up, a cosine down to 0 instead of ESPnet's WarmupLR
    weight_decay: float = 0.0
    min_seconds: float = 3.0
    max_seconds: float = 60.0

    def rate_factor(self, step: int, steps: int) -> float:
        """Of the learning rate, at a step counted from 0."""
        warmed = (step + 1) / self.warmup_steps
        if warmed <= 1:
            return warmed
        if self.anneal:
            done = (step - self.warmup_steps) / max(1, steps - self.warmup_steps)
            return (1 + math.cos(math.pi * done)) / 2
        return 1 / math.sqrt(warmed)
