"""LoRA: the same update everywhere."""

import math

from torch import nn

from espnet_geo.nn.low_rank import LowRank


def start_as_backbone(factors: LowRank) -> None:
    nn.init.kaiming_uniform_(factors.down, a=math.sqrt(5))
    nn.init.zeros_(factors.up)


class Lora(LowRank):
    def __init__(self, in_features: int, out_features: int, rank: int) -> None:
        super().__init__(in_features, out_features, rank)
        start_as_backbone(self)
