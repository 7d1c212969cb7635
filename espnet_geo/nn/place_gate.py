"""GLoRIA's gate, for any rule: the place sets how strongly each rank channel acts."""

from typing import Any

from torch import Tensor, nn

from espnet_geo.nn.low_rank import LowRank

GATE_HIDDEN = 32


class PlaceGated(LowRank):
    needs_place = True

    def __init__(
        self, in_features: int, out_features: int, rank: int, gate_gain: float = 1.0, **options: Any
    ) -> None:
        """Under Adam, `gate_gain` multiplies the rate at which the gate's last layer learns."""
        super().__init__(in_features, out_features, rank, **options)
        self.gate_gain = gate_gain
        self.gate_in = nn.Linear(2, GATE_HIDDEN)
        self.gate_out = nn.Linear(GATE_HIDDEN, rank)
        # With the first layer at zero too, the gate could never come to depend on the place.
        nn.init.zeros_(self.gate_out.weight)
        nn.init.zeros_(self.gate_out.bias)

    def gate(self, coords: Tensor | None) -> Tensor:
        assert coords is not None
        hidden = nn.functional.gelu(self.gate_in(coords))
        return nn.functional.softplus(self.gate_gain * self.gate_out(hidden))
