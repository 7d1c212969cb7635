"""What all heads share: attentive pooling, in a form that adds up over utterances."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class HeadSettings:
    pooling_heads: int = 2
    scorer_hidden: int = 160  # makes the paper's 150k parameters on a 512-wide encoder
    hidden: int = 64
    block: int | None = None  # the encoder block that it reads, from 1; None is the last


class Evidence(NamedTuple):
    """What a head keeps of each stretch of speech."""

    means: Tensor  # (stretches, pooling heads, width)
    log_weights: Tensor  # (stretches, pooling heads): the softmax's denominators
    frames: Tensor  # (stretches,)

    def row(self, index: int) -> "Evidence":
        return Evidence(*(part[index : index + 1] for part in self))


def merge(parts: Sequence[Evidence]) -> Evidence:
    """Exactly the evidence of all these stretches' frames in a row."""
    means, log_weights, frames = map(torch.cat, zip(*parts, strict=True))
    mean = (log_weights.softmax(dim=0)[..., None] * means).sum(dim=0, keepdim=True)
    return Evidence(mean, log_weights.logsumexp(dim=0, keepdim=True), frames.sum(0, keepdim=True))


def attend(values: Tensor, scores: Tensor, lengths: Tensor) -> Evidence:
    """values is (stretches, frames, width), and scores (stretches, frames, pooling heads)."""
    padding = torch.arange(values.size(1), device=values.device) >= lengths[:, None]
    scores = scores.masked_fill(padding[..., None], -math.inf)
    return Evidence(scores.softmax(dim=1).mT @ values, scores.logsumexp(dim=1), lengths)


class Head(nn.Module):
    def __init__(self, width: int, settings: HeadSettings) -> None:
        super().__init__()
        self.settings = settings

    def evidence(self, frames: Tensor, lengths: Tensor) -> Evidence:
        raise NotImplementedError

    def point(self, evidence: Evidence) -> Tensor:
        """(stretches, 2) in [-1, 1]."""
        raise NotImplementedError

    def radius_km(self, evidence: Evidence) -> Tensor | None:
        return None

    def loss(self, evidence: Evidence, targets: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, frames: Tensor, lengths: Tensor) -> Tensor:
        return self.point(self.evidence(frames, lengths))
