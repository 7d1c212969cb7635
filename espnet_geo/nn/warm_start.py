"""New adapters that start with the update of earlier ones, so that training goes on from those."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from espnet_geo.errors import InputError
from espnet_geo.geo.bounds import Bounds
from espnet_geo.geo.places import Place
from espnet_geo.nn.adapters import Adapters, AdapterSettings
from espnet_geo.nn.place_gate import PlaceGated

_RULES = ("lora", "gloria", "radial")


def room_for(earlier: Adapters, settings: AdapterSettings) -> AdapterSettings:
    """The settings, widened to the rank and the layers of the earlier adapters."""
    old = earlier.settings
    if old.rule not in _RULES or settings.rule not in _RULES or old.front_end:
        raise InputError(
            f"{settings.rule} cannot go on from the backbone's {old.rule} adapters; only those "
            "of stages 6 and 7 can. Fold them in with `espnet-geo export`, and give that"
        )
    targets = list(dict.fromkeys([*settings.targets, *old.targets]))
    options = settings.options | ({"zero_start": True} if settings.rule == "gloria" else {})
    return replace(settings, rank=max(settings.rank, old.rank), targets=targets, options=options)


@torch.no_grad()
def start_from(
    earlier: Adapters, earlier_bounds: Bounds | None, new: Adapters, places: Sequence[Place]
) -> None:
    """Copy the earlier update into the first rank channels of `new`, whose update must be zero.

    `places` are the new training places. Adapters of another rule take the earlier gates' mean
    over them, or without any the gates at the middle of the earlier bounding box.
    """
    coords = torch.zeros(1, 2)
    if earlier_bounds and places:
        coords = torch.from_numpy(earlier_bounds.scale(places))
    layers, rank = dict(new.factors()), earlier.settings.rank
    for path, old in earlier.factors():
        layer, up = layers[path], old.up * earlier.scale / new.scale
        if isinstance(old, PlaceGated) and isinstance(layer, type(old)):
            assert earlier_bounds
            _copy_gate(old, earlier_bounds, layer, Bounds.around(places))
        else:
            up = up * _mean(old.gate(coords), rank) / _mean(layer.gate(coords), rank)
        layer.down[:rank], layer.up[:, :rank] = old.down, up


def _mean(gate: Tensor | None, rank: int) -> Tensor | float:
    return 1.0 if gate is None else gate[:, :rank].mean(dim=0)


def _copy_gate(old: PlaceGated, old_bounds: Bounds, new: PlaceGated, bounds: Bounds) -> None:
    """The two bounding boxes differ by a scale and a shift, which the first layer takes."""
    shift = torch.from_numpy(old_bounds.scale([Place(bounds.lat, bounds.lon)]))[0]
    lat, lon = bounds.half_lat / old_bounds.half_lat, bounds.half_lon / old_bounds.half_lon
    scale = torch.tensor([lat, lon])
    new.gate_in.weight.copy_(old.gate_in.weight * scale)
    new.gate_in.bias.copy_(old.gate_in(shift))
    rank, gain = old.gate_out.out_features, old.gate_gain / new.gate_gain
    new.gate_out.weight[:rank] = gain * old.gate_out.weight
    new.gate_out.bias[:rank] = gain * old.gate_out.bias
