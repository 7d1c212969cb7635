"""What a training went through. It needs no torch, so that pages can read it."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Self

from espnet_geo.files import read_json, write_json

HISTORY = "history.json"
POINTS_AN_EPOCH = 40

Curve = list[tuple[float, float]]  # the updates so far, and a value


@dataclass
class History:
    lr: float
    updates: int = 0
    train: Curve = field(default_factory=list)  # of the loss
    dev: Curve = field(default_factory=list)  # after each epoch
    dev_measure: str = "loss"

    def add_epoch(self, losses: list[float], updates: int) -> None:
        """`losses` has that of each batch."""
        size = math.ceil(len(losses) / POINTS_AN_EPOCH)
        for start in range(0, len(losses), size):
            own = losses[start : start + size]
            done = updates * (start + len(own) / 2) / len(losses)
            self.train.append((self.updates + done, fmean(own)))
        self.updates += updates

    def keep_epochs(self, count: int) -> None:
        """Forget the later ones, which a resumed training does again."""
        self.dev = self.dev[:count]
        self.updates = int(self.dev[-1][0]) if self.dev else 0
        self.train = [point for point in self.train if point[0] < self.updates]

    @property
    def best_on_dev(self) -> float:
        return min((value for _, value in self.dev if math.isfinite(value)), default=math.inf)

    def write(self, folder: Path) -> None:
        write_json(folder / HISTORY, asdict(self))

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        return cls(**read_json(folder / HISTORY)) if (folder / HISTORY).exists() else None
