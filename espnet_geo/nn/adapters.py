"""A set of adapters. It lives apart from its backbone, which therefore never changes."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from espnet_geo.errors import InputError
from espnet_geo.nn.low_rank import AdaptedLinear, LowRank
from espnet_geo.nn.rules import RULES
from espnet_geo.nn.targets import find_targets
from espnet_geo.nn.view import view

Gates = list[Tensor | None]


@dataclass(frozen=True)
class AdapterSettings:
    rule: str
    rank: int
    targets: list[str]


class Adapters(nn.Module):
    def __init__(self, model: nn.Module, settings: AdapterSettings) -> None:
        super().__init__()
        if settings.rule not in RULES:
            raise InputError(f"no adapter is called {settings.rule!r}; use {' or '.join(RULES)}")
        rule = RULES[settings.rule]
        self.settings = settings
        self.needs_place = rule.needs_place
        self.layers = nn.ModuleDict()
        for path, layer in find_targets(model, settings.targets).items():
            if not 1 <= settings.rank <= (most := min(layer.weight.shape)):
                raise InputError(f"adapter rank {settings.rank} must be 1 to {most} to fit {path}")
            # A module's name may hold no dot.
            name = path.replace(".", "/")
            self.layers[name] = rule(layer.in_features, layer.out_features, settings.rank)

    def factors(self) -> Iterator[tuple[str, LowRank]]:
        for name, factors in self.layers.items():
            assert isinstance(factors, LowRank)
            yield name.replace("/", "."), factors

    def gates(self, coords: Tensor | None) -> Gates:
        """One gate a layer, in float32 whatever the precision around the call."""
        with torch.autocast(next(self.parameters()).device.type, enabled=False):
            return [factors.gate(coords) for _, factors in self.factors()]

    def bind[M: nn.Module](self, model: M, gates: Gates) -> M:
        """A view of the model with the adapters on, for the batch that the gates are of."""
        layers = dict(model.named_modules())
        adapted = {
            path: AdaptedLinear(layers[path], factors, gate)
            for (path, factors), gate in zip(self.factors(), gates, strict=True)
        }
        return view(model, adapted)

    def penalties(self, gates: Gates) -> dict[str, Tensor]:
        """Each regulariser's mean over the layers."""
        layers = [
            factors.penalties(gate)
            for (_, factors), gate in zip(self.factors(), gates, strict=True)
        ]
        return {name: torch.stack([layer[name] for layer in layers]).mean() for name in layers[0]}

    @torch.no_grad()
    def folded(self, model: nn.Module, coords: Tensor | None) -> dict[str, Tensor]:
        """The model's state with the update at one place, (1, 2), added into its weights."""
        state = model.state_dict()
        for (path, factors), gate in zip(self.factors(), self.gates(coords), strict=True):
            up = factors.up if gate is None else factors.up * gate
            state[f"{path}.weight"] = state[f"{path}.weight"] + up @ factors.down
        return state
