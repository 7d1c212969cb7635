"""GLoRIA: the place sets how strongly each rank channel acts."""

import math

import torch
from torch import Tensor, nn

from espnet_geo.nn.low_rank import LowRank

GATE_HIDDEN = 32


class Gloria(LowRank):
    needs_place = True

    def __init__(self, in_features: int, out_features: int, rank: int) -> None:
        super().__init__(in_features, out_features, rank)
        self.gate_in = nn.Linear(2, GATE_HIDDEN)
        self.gate_out = nn.Linear(GATE_HIDDEN, rank)
        nn.init.xavier_uniform_(self.down)
        nn.init.xavier_uniform_(self.up)
        # With the first layer at zero too, the gate could never come to depend on the place.
        nn.init.zeros_(self.gate_out.weight)
        nn.init.zeros_(self.gate_out.bias)

    def gate(self, coords: Tensor | None) -> Tensor:
        if coords is None:
            raise ValueError("GLoRIA needs coordinates")
        return nn.functional.softplus(self.gate_out(nn.functional.gelu(self.gate_in(coords))))

    def penalties(self, gate: Tensor | None) -> dict[str, Tensor]:
        assert gate is not None
        rank = len(self.down)
        grams = torch.stack([self.down @ self.down.t(), self.up.t() @ self.up])
        # Softplus underflows to 0 in a channel that is switched off, where log has no gradient.
        gate = gate.clamp(min=1e-12)
        share = gate / gate.sum(dim=1, keepdim=True)
        return {
            "orthogonality": (grams - torch.eye(rank, device=gate.device)).square().sum(),
            "entropy": -(share * share.log()).sum(dim=1).mean() / math.log(max(rank, 2)),
        }
