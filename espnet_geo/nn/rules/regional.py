"""One LoRA a region: the gate opens the block of the rank that the nearest training place has."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from espnet_geo.errors import InputError
from espnet_geo.geo.bounds import Bounds
from espnet_geo.geo.places import Place
from espnet_geo.nn.rules.lora import Lora


class Regional(Lora):
    needs_place = by_region = True
    places: Tensor
    blocks: Tensor
    half_span_km: Tensor

    def __init__(
        self,
        in_features: int,
        out_features: int,
        rank: int,
        regions: Mapping[str, list[list[float]]],
        half_span_km: list[float],
    ) -> None:
        super().__init__(in_features, out_features, rank * len(regions))
        # A settings file may reorder the names, and the blocks must not move with them.
        places = [torch.tensor(regions[name]) for name in sorted(regions)]
        blocks = torch.eye(len(regions)).repeat_interleave(rank, dim=1)
        buffers = {
            "places": torch.cat(places),
            "blocks": blocks.repeat_interleave(torch.tensor([*map(len, places)]), dim=0),
            "half_span_km": torch.tensor(half_span_km),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    @classmethod
    def options_for(cls, regions: Mapping[Place, str], bounds: Bounds) -> dict[str, Any]:
        scaled: dict[str, list[list[float]]] = {}
        for region, coords in zip(regions.values(), bounds.scale([*regions]), strict=True):
            scaled.setdefault(region, []).append(coords.tolist())
        if len(scaled) < 2:
            raise InputError("one adapter a region needs two regions to train on; label them")
        return {"regions": scaled, "half_span_km": list(bounds.half_span_km)}

    def gate(self, coords: Tensor | None) -> Tensor:
        assert coords is not None
        offsets_km = (coords[:, None] - self.places) * self.half_span_km
        return self.blocks[offsets_km.square().sum(dim=2).argmin(dim=1)]
