"""Settings of a head's training. Free of torch, so that reading a configuration is quick."""

import math
from dataclasses import dataclass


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
