"""GLoRIA: gates from the place, with penalties for orthogonal factors and sparse gates."""

import math

import torch
from torch import Tensor, nn

from espnet_geo.nn.place_gate import PlaceGated
from espnet_geo.nn.rules.lora import start_as_backbone


class Gloria(PlaceGated):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        rank: int,
        zero_start: bool = False,
        gate_gain: float = 1.0,
    ) -> None:
        """As published, it has a random update at once. With `zero_start` it has none."""
        super().__init__(in_features, out_features, rank, gate_gain)
        if zero_start:
            start_as_backbone(self)
        else:
            nn.init.xavier_uniform_(self.down)
            nn.init.xavier_uniform_(self.up)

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
