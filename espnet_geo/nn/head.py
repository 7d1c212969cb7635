"""The coordinate regression head (CRH): encoder frames in, a point on the map out."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class HeadSettings:
    pooling_heads: int = 2
    scorer_hidden: int = 160  # makes the paper's 150k parameters on a 512-wide encoder
    hidden: int = 64


class CoordinateHead(nn.Module):
    def __init__(self, width: int, settings: HeadSettings) -> None:
        super().__init__()
        self.settings = settings
        self.scorer = nn.Sequential(
            nn.Linear(width, settings.scorer_hidden),
            nn.Tanh(),
            nn.Linear(settings.scorer_hidden, settings.pooling_heads),
        )
        self.regressor = nn.Sequential(
            nn.Linear(settings.pooling_heads * width, settings.hidden),
            nn.ReLU(),
            nn.Linear(settings.hidden, 2),
            nn.Tanh(),
        )

    def forward(self, frames: Tensor, lengths: Tensor) -> Tensor:
        """(utterances, frames, width) to (utterances, 2) in [-1, 1]."""
        padding = torch.arange(frames.size(1), device=frames.device) >= lengths[:, None]
        weights = self.scorer(frames).masked_fill(padding[..., None], -math.inf).softmax(dim=1)
        coords: Tensor = self.regressor((weights.mT @ frames).flatten(1))
        return coords
