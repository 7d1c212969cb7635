"""A set of adapters. It lives apart from its backbone, which therefore never changes."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from espnet_geo.errors import InputError
from espnet_geo.nn.low_rank import AdaptedLinear, LowRank
from espnet_geo.nn.rules import rule_named
from espnet_geo.nn.targets import LayerNames, find_layers, find_targets
from espnet_geo.nn.view import view

Gates = list[Tensor | None]


@dataclass(frozen=True)
class AdapterSettings:
    rule: str
    rank: int
    targets: list[str]
    alpha: float | None = None  # the update is scaled by alpha / rank
    front_end: bool = False  # also train a copy of the subsampling
    options: dict[str, Any] = field(default_factory=dict)  # for the rule's constructor


def _name(path: str) -> str:
    return path.replace(".", "/")  # a module's name may hold no dot


def _by_path(parts: nn.ModuleDict) -> dict[str, Any]:
    return {name.replace("/", "."): part for name, part in parts.items()}


class Adapters(nn.Module):
    def __init__(self, model: nn.Module, names: LayerNames, settings: AdapterSettings) -> None:
        super().__init__()
        rule, self.settings = rule_named(settings.rule), settings
        self.rule, self.needs_place = rule, rule.needs_place
        self.layers, self.front_end = nn.ModuleDict(), nn.ModuleDict()
        for path, layer in find_targets(model, names, settings.targets).items():
            if not 1 <= settings.rank <= (most := min(layer.weight.shape)):
                raise InputError(f"adapter rank {settings.rank} must be 1 to {most} to fit {path}")
            if rule.mixes_frames and "decoder." in path:
                raise InputError(
                    f"{settings.rule} would see the future in {path}; target only the encoder"
                )
            sizes = (layer.in_features, layer.out_features, settings.rank)
            try:
                self.layers[_name(path)] = rule(*sizes, **settings.options)
            except (TypeError, ValueError) as error:
                raise InputError(f"the options of {settings.rule} do not fit: {error}") from error
        if settings.front_end:
            for path, part in find_layers(model, names.front_end).items():
                self.front_end[_name(path)] = copy.deepcopy(part).requires_grad_(True)
        self.scale = 1.0 if settings.alpha is None else settings.alpha / settings.rank

    def factors(self) -> Iterator[tuple[str, LowRank]]:
        return iter(_by_path(self.layers).items())

    def gates(self, coords: Tensor | None) -> Gates:
        """One gate a layer, in float32 whatever the precision around the call."""
        if coords is None and self.needs_place:
            raise ValueError(f"{self.settings.rule} needs coordinates")
        with torch.autocast(next(self.parameters()).device.type, enabled=False):
            return [factors.gate(coords) for _, factors in self.factors()]

    def bind[M: nn.Module](self, model: M, gates: Gates) -> M:
        """A view of the model with the adapters on, for the batch that the gates are of."""
        layers = dict(model.named_modules())
        adapted = {
            path: AdaptedLinear(layers[path], factors, gate, self.scale)
            for (path, factors), gate in zip(self.factors(), gates, strict=True)
        }
        return view(model, adapted | _by_path(self.front_end))

    def penalties(self, gates: Gates) -> dict[str, Tensor]:
        """Each regulariser's mean over the layers."""
        layers = [own.penalties(gate) for (_, own), gate in zip(self.factors(), gates, strict=True)]
        return {name: torch.stack([layer[name] for layer in layers]).mean() for name in layers[0]}

    @torch.no_grad()
    def fold[M: nn.Module](self, model: M, gates: Gates) -> M:
        """A view of the model with the update at one place added into copies of its weights."""
        if self.rule.mixes_frames:
            raise InputError(f"{self.settings.rule} mixes frames, so it cannot be folded in")
        folded = view(model, _by_path(self.front_end))
        for (path, factors), gate in zip(self.factors(), gates, strict=True):
            layer: Any = folded.get_submodule(path)
            up = factors.up if gate is None else (factors.up * gate).to(factors.up.dtype)
            weight = torch.addmm(layer.weight.to(up), up, factors.down, alpha=self.scale)
            layer._parameters = layer._parameters | {"weight": nn.Parameter(weight, False)}
        return folded
