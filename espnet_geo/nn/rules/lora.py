"""LoRA: the same update everywhere."""

import math

from torch import nn

from espnet_geo.nn.low_rank import LowRank


class Lora(LowRank):
    def __init__(self, in_features: int, out_features: int, rank: int) -> None:
        super().__init__(in_features, out_features, rank)
        nn.init.kaiming_uniform_(self.down, a=math.sqrt(5))
        nn.init.zeros_(self.up)
