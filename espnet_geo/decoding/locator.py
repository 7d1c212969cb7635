"""The first pass: adapters off, the encoder up to the head's block, and the head."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import batched
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from espnet_geo.backbones.base import Backbone, padded
from espnet_geo.bundle import Bundle
from espnet_geo.errors import InputError
from espnet_geo.geo import gazetteer
from espnet_geo.geo.places import OK, UNFAMILIAR, UNRELIABLE, Place
from espnet_geo.nn.heads import POOL_SECONDS, RIDGE, HeadChoice
from espnet_geo.nn.heads.base import PooledStats, merge, stacked
from espnet_geo.nn.heads.ridge import RidgeHead, pool_blocks

UTTERANCES_AT_ONCE = 32


class Location(NamedTuple):
    place: Place | None  # only where the status is "ok"
    radius_km: float | None = None  # held the true place of 9 in 10 speakers from held-out places
    seconds: float = 0.0  # of the speech that it was pooled from
    status: str = OK
    steering: Place | None = None  # where to set the adapters, if not at `place`

    @property
    def adapted_at(self) -> Place | None:
        return self.steering or self.place

    @property
    def near(self) -> str | None:
        """The nearest town."""
        return self.place and gazetteer.near(self.place)


NOWHERE = Location(None, status=UNFAMILIAR)
Stats = dict[str, PooledStats]  # for each head that is read


def usable_features(backbone: Backbone, speech: np.ndarray) -> Tensor | str:
    """The features, or why this speech can have no text and no place."""
    if not np.isfinite(speech).all():
        return "the audio holds NaN or infinity"
    if (features := backbone.features(speech)) is None:
        return "too short to decode"
    return features if np.ptp(speech) else "the audio is all zeros"


def usual_head(bundle: Bundle, for_speakers: bool) -> str:
    """For one utterance the paper's, and for a speaker the best one that gives a radius."""
    order = [bundle.default_head, "crh", "distribution", *bundle.heads]
    if for_speakers:
        best = bundle.head_choice.best if bundle.head_choice else None
        order = [best, bundle.default_head, "distribution", *order]
    return next((head for head in order if head and head in bundle.heads), "crh")


class Locator:
    """The ridge head, if the bundle has one, also watches over any other."""

    def __init__(self, bundle: Bundle, head: str | None, for_speakers: bool = False) -> None:
        self._name = head = head or usual_head(bundle, for_speakers)
        if head not in bundle.heads:
            fix = f"use {' or '.join(bundle.heads)}" if bundle.heads else "give the place"
            raise InputError(f"{bundle.backbone.origin}: has no coordinate head {head}; {fix}")
        self._backbone, self._bounds = bundle.head_backbone, bundle.bounds
        self._head, self._ridge = (
            bundle.heads[head],
            cast(RidgeHead | None, bundle.heads.get(RIDGE)),
        )
        choice = bundle.head_choice or HeadChoice(head)
        self._has_radius = self._head.has_radius and head not in choice.uncalibrated
        self.failure = None  # why it reports no places
        if head in choice.failed:
            self.failure = (
                f"{bundle.backbone.origin}: its head {head} reports no places. {choice.reason}"
            )

    def each(self, frames: Sequence[Tensor], speech: Sequence[np.ndarray]) -> list[Location]:
        """From subsampled utterances, given longest first, and their samples."""
        return self.from_stats(self._pool(frames, speech))

    @torch.inference_mode()
    def pooled[G: Hashable](
        self, speech: Iterable[tuple[G, np.ndarray]], seconds: float = POOL_SECONDS
    ) -> dict[G, Location]:
        """One place for each group, from its utterances until they last `seconds`."""
        backbone, pooled = self._backbone, defaultdict[G, float](float)

        def needed() -> Iterable[tuple[G, Tensor, np.ndarray]]:
            for group, samples in speech:
                features = usable_features(backbone, samples) if pooled[group] < seconds else None
                if isinstance(features, Tensor):
                    pooled[group] += len(samples) / backbone.rate_of(samples)
                    yield group, features, samples

        gathered = defaultdict[G, list[Stats]](list)
        for batch in batched(needed(), UTTERANCES_AT_ONCE):
            groups, features, own = zip(*sorted(batch, key=lambda item: -len(item[1])), strict=True)
            stats = self._pool(backbone.subsample_all(features), own)
            for index, group in enumerate(groups):
                gathered[group].append({name: stats[name].row(index) for name in stats})
        found = {}
        for group, parts in gathered.items():
            [location] = self.from_stats({n: merge([own[n] for own in parts]) for n in parts[0]})
            found[group] = location._replace(seconds=pooled[group])
        return found

    def _pool(self, frames: Sequence[Tensor], speech: Sequence[np.ndarray]) -> Stats:
        backbone, stats, encoded = self._backbone, Stats(), list[Tensor]()
        if self._ridge:
            may_share = self._name != RIDGE and self._head.settings.block is None
            heard, rows = backbone.encode_blocks(frames, self._ridge.settings.blocks, may_share), []
            for (outputs, last), samples in zip(heard, speech, strict=True):
                rows.append(pool_blocks(outputs, samples, round(backbone.rate_of(samples))))
                encoded += [] if last is None else [last]
            stats[RIDGE] = stacked(rows)
        if self._name != RIDGE:
            encoded = encoded or backbone.encode_unadapted(frames, self._head.settings.block)
            batch, lengths = padded(encoded)
            stats[self._name] = self._head.pool(batch.float(), lengths)
        return stats

    def from_stats(self, stats: Stats) -> list[Location]:
        places = self._head.places(own := stats[self._name], self._bounds)
        radii = self._head.radius_km(own).tolist() if self._has_radius else [0.0] * len(places)
        is_strange = [False] * len(places)
        if self._ridge:
            is_strange = (~(self._ridge.strangeness(stats[RIDGE]) <= 1)).tolist()
        if self._ridge and self._has_radius:
            # Only the ridge head's radius was calibrated together with the margin.
            widen = np.maximum if self._name == RIDGE else np.add
            radii = widen(radii, self._ridge.margins_km(places, stats[RIDGE])).tolist()
        return list(map(self._location, places, radii, is_strange))

    def _location(self, place: Place, radius_km: float, is_strange: bool) -> Location:
        if is_strange:
            return NOWHERE
        # Speech with no transcript may come from a wider area than the adapters know.
        inside = self._bounds.nearest_to(place) if self._bounds and self._name == RIDGE else place
        if self.failure:
            return Location(None, status=UNRELIABLE, steering=inside)
        return Location(
            place, round(radius_km, 2) or None, steering=None if inside == place else inside
        )
