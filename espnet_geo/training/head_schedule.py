"""Settings of the head's training. Free of torch, so that reading a configuration is quick."""

from dataclasses import dataclass


@dataclass
class HeadSchedule:
    max_epoch: int = 50
    batch_size: int = 128
    lr: float = 0.001
    warmup_steps: int = 1500
    min_seconds: float = 3.0
    max_seconds: float = 60.0
