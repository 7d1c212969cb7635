"""What all heads share: attentive pooling, in a form that adds up over utterances."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from espnet_geo.geo.bounds import Bounds
from espnet_geo.geo.places import Place
from espnet_geo.nn.heads import HeadSettings, RidgeSettings


class PooledStats(NamedTuple):
    """The attentive pooling of each stretch of speech."""

    means: Tensor  # (stretches, pooling heads, width)
    log_weights: Tensor  # (stretches, pooling heads): the softmax's denominators
    frames: Tensor  # (stretches,)

    def row(self, index: int) -> "PooledStats":
        return PooledStats(*(part[index : index + 1] for part in self))


def stacked(parts: Sequence[PooledStats]) -> PooledStats:
    return PooledStats(*map(torch.cat, zip(*parts, strict=True)))


def merge(parts: Sequence[PooledStats]) -> PooledStats:
    """Exactly the statistics of all these stretches' frames in a row."""
    means, log_weights, frames = stacked(parts)
    mean = (log_weights.softmax(dim=0)[..., None] * means).sum(dim=0, keepdim=True)
    log_weight = log_weights.logsumexp(dim=0, keepdim=True)
    return PooledStats(mean, log_weight, frames.sum(dim=0, keepdim=True))


def attend(values: Tensor, scores: Tensor, lengths: Tensor) -> PooledStats:
    """values is (stretches, frames, width), and scores (stretches, frames, pooling heads)."""
    padding = torch.arange(values.size(1), device=values.device) >= lengths[:, None]
    scores = scores.masked_fill(padding[..., None], -math.inf)
    return PooledStats(scores.softmax(dim=1).mT @ values, scores.logsumexp(dim=1), lengths)


class Head(nn.Module):
    has_radius = False

    def __init__(self, width: int, settings: HeadSettings | RidgeSettings) -> None:
        super().__init__()
        self.settings: Any = settings

    def pool(self, frames: Tensor, lengths: Tensor) -> PooledStats:
        raise NotImplementedError

    def point(self, stats: PooledStats) -> Tensor:
        """(stretches, 2) in [-1, 1]."""
        raise NotImplementedError

    def places(self, stats: PooledStats, bounds: Bounds | None) -> list[Place]:
        assert bounds
        return bounds.unscale(self.point(stats).cpu().numpy())

    def set_bounds(self, bounds: Bounds) -> None:
        """Take note of the bounding box, before training."""

    def radius_km(self, stats: PooledStats) -> Tensor:
        """With `has_radius`: how far off each point may be."""
        raise NotImplementedError

    def calibrate(self, errors_km: Tensor, radii_km: Tensor, frames: Tensor) -> None:
        """With `has_radius`: fit the radius to the errors on dev."""
        raise NotImplementedError

    def loss(self, stats: PooledStats, targets: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, frames: Tensor, lengths: Tensor) -> Tensor:
        return self.point(self.pool(frames, lengths))
