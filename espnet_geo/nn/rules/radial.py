"""LoRA with gates on radial features of the place. The joint system has these adapters."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from espnet_geo.geo.bounds import Bounds
from espnet_geo.geo.places import Place
from espnet_geo.nn.place_gate import GATE_HIDDEN, PlaceGated
from espnet_geo.nn.rules.lora import start_as_backbone


def spread_out(points: np.ndarray, count: int) -> np.ndarray:
    """Each is the point furthest from those before it. There are fewer once all are taken."""
    chosen, distances = list[np.ndarray](), np.full(len(points), np.inf)
    while len(chosen) < count and distances.max() > 0:
        chosen.append(points[distances.argmax()])
        distances = np.minimum(distances, np.linalg.norm(points - chosen[-1], axis=1))
    return np.array(chosen)


class Radial(PlaceGated):
    """g = 1 + W r(c), where r shares the place out over Gaussian bumps around some anchors.

    The 1 is a part that all places have. Beyond the training area, the nearest anchors count.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        rank: int,
        anchors: Sequence[Sequence[float]],
        stretch: Sequence[float],
        gate_gain: float = 10.0,
    ) -> None:
        """`stretch` takes coordinates to the unit of `anchors`, which is the bumps' width."""
        super().__init__(in_features, out_features, rank, gate_gain)
        start_as_backbone(self)
        centres = torch.tensor(anchors)[torch.arange(GATE_HIDDEN) % len(anchors)]
        # Of -|c - a|^2 / 2, the softmax cancels -|c|^2 / 2, which leaves a linear layer.
        self.gate_in.weight = nn.Parameter(centres * torch.tensor(stretch))
        self.gate_in.bias = nn.Parameter(-centres.square().sum(dim=1) / 2)

    @classmethod
    def options_for(cls, regions: Mapping[Place, str], bounds: Bounds) -> dict[str, Any]:
        """The anchors are training places, and the width is their mean spacing."""
        half_span_km = np.array(bounds.half_span_km)
        anchors = spread_out(bounds.scale(sorted(regions)) * half_span_km, GATE_HIDDEN)
        apart = np.linalg.norm(anchors[:, None] - anchors, axis=2)
        width_km = np.sort(apart, axis=1)[:, 1].mean()
        in_widths = {"anchors": anchors / width_km, "stretch": half_span_km / width_km}
        return {name: values.round(3).tolist() for name, values in in_widths.items()}

    def gate(self, coords: Tensor | None) -> Tensor:
        assert coords is not None
        gate: Tensor = 1 + self.gate_gain * self.gate_out(self.gate_in(coords).softmax(dim=1))
        return gate
