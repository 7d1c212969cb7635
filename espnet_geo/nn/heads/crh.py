"""The paper's coordinate regression head (CRH): encoder frames in, a place out."""

from torch import Tensor, nn

from espnet_geo.nn.heads import HeadSettings
from espnet_geo.nn.heads.base import Head, PooledStats, attend


class Crh(Head):
    def __init__(self, width: int, settings: HeadSettings) -> None:
        super().__init__(width, settings)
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

    def pool(self, frames: Tensor, lengths: Tensor) -> PooledStats:
        return attend(frames, self.scorer(frames), lengths)

    def point(self, stats: PooledStats) -> Tensor:
        coords: Tensor = self.regressor(stats.means.flatten(1))
        return coords

    def loss(self, stats: PooledStats, targets: Tensor) -> Tensor:
        return nn.functional.smooth_l1_loss(self.point(stats), targets)
