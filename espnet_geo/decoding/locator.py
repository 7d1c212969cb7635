"""The first pass: adapters off, the encoder up to the head's block, and the head."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from espnet_geo.backbones.base import Backbone, padded
from espnet_geo.bundle import Bundle
from espnet_geo.errors import InputError
from espnet_geo.geo.places import Place
from espnet_geo.nn.heads.base import PooledStats, merge

# The heads are trained on at most this much, and the paper gains little past half of it.
POOL_SECONDS = 60.0
UTTERANCES_AT_ONCE = 32


class Location(NamedTuple):
    place: Place
    radius_km: float | None = None  # holds the true place 9 times in 10, inside the model's area
    seconds: float = 0.0  # of the speech that it was pooled from


def usable_features(backbone: Backbone, speech: np.ndarray) -> Tensor | str:
    """The features, or why this speech can have no text and no place."""
    if not np.isfinite(speech).all():
        return "the audio holds NaN or infinity"
    if (features := backbone.features(speech)) is None:
        return "too short to decode"
    return features if np.ptp(speech) else "the audio is all zeros"


class Locator:
    def __init__(self, bundle: Bundle, head: str | None, for_recordings: bool = False) -> None:
        """Without `head`: the paper's, or for whole recordings the one that gives a radius."""
        has_distribution = for_recordings and "distribution" in bundle.heads
        head = head or ("distribution" if has_distribution else "crh")
        if head not in bundle.heads:
            fix = f"use {' or '.join(bundle.heads)}" if bundle.heads else "give the place"
            raise InputError(f"{bundle.backbone.origin}: has no coordinate head {head}; {fix}")
        assert bundle.bounds
        self._backbone, self._bounds = bundle.backbone, bundle.bounds
        self._head = bundle.heads[head]

    def each(self, frames: Sequence[Tensor]) -> list[Location]:
        """From subsampled utterances, given longest first."""
        return self._locations(self._pool(frames))

    @torch.inference_mode()
    def pooled[G: Hashable](
        self, speech: Iterable[tuple[G, np.ndarray]], seconds: float = POOL_SECONDS
    ) -> dict[G, Location]:
        """One place for each group, from its utterances until they last `seconds`."""
        backbone, pooled = self._backbone, defaultdict[G, float](float)

        def needed() -> Iterable[tuple[G, Tensor]]:
            for group, samples in speech:
                features = usable_features(backbone, samples) if pooled[group] < seconds else None
                if isinstance(features, Tensor):
                    pooled[group] += len(samples) / backbone.rate_of(samples)
                    yield group, features

        gathered = defaultdict[G, list[PooledStats]](list)
        for batch in batched(needed(), UTTERANCES_AT_ONCE):
            groups, features = zip(*sorted(batch, key=lambda item: -len(item[1])), strict=True)
            stats = self._pool(backbone.subsample_all(features))
            for index, group in enumerate(groups):
                gathered[group].append(stats.row(index))
        found = {group: self._locations(merge(parts))[0] for group, parts in gathered.items()}
        return {group: at._replace(seconds=pooled[group]) for group, at in found.items()}

    def _pool(self, frames: Sequence[Tensor]) -> PooledStats:
        rows, lengths = padded(self._backbone.encode_unadapted(frames, self._head.settings.block))
        return self._head.pool(rows.float(), lengths)

    def _locations(self, stats: PooledStats) -> list[Location]:
        places = self._bounds.unscale(self._head.point(stats).cpu().numpy())
        if not self._head.has_radius:
            return list(map(Location, places))
        radii = self._head.radius_km(stats)
        return [Location(p, round(km, 2)) for p, km in zip(places, radii.tolist(), strict=True)]
