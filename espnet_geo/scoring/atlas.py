"""GLoRIA's gates over places, factored into a few non-negative components."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from espnet_geo.files import replacing
from espnet_geo.geo.places import Place, centre, unwrap


@dataclass(frozen=True)
class Atlas:
    """gates is about weights @ components."""

    places: np.ndarray  # (places, 2)
    regions: np.ndarray  # (places,)
    channels: np.ndarray  # (channels,): a layer and a number within its rank
    gates: np.ndarray  # (places, channels)
    weights: np.ndarray  # (places, components), each with a peak of 1
    components: np.ndarray  # (components, channels), from west to east

    @classmethod
    def fit(
        cls,
        regions: Mapping[Place, str],
        channels: Sequence[str],
        gates: np.ndarray,
        count: int,
        seed: int,
    ) -> Self:
        from sklearn.decomposition import NMF  # slow to import

        model = NMF(min(count, *gates.shape), init="nndsvda", max_iter=2000, random_state=seed)
        # The report gives the share that is explained, converged or not.
        with warnings.catch_warnings(action="ignore"):
            weights = model.fit_transform(gates)
        peaks, places = weights.max(axis=0), np.array(list(regions))
        alive = np.flatnonzero(peaks * model.components_.max(axis=1))
        lons = unwrap(places[:, 1], centre(regions).lon)
        order = alive[np.argsort(lons @ weights[:, alive] ** 2 / (weights[:, alive] ** 2).sum(0))]
        components = model.components_[order] * peaks[order, None]
        labels = np.array(list(regions.values())), np.array(channels)
        return cls(places, *labels, gates, weights[:, order] / peaks[order], components)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            return cls(**arrays)

    def save(self, path: Path) -> None:
        with replacing(path) as scratch:
            np.savez(scratch, **vars(self))

    def weights_of(self, component: int) -> dict[Place, float]:
        places = (Place(*pair) for pair in self.places.tolist())
        return dict(zip(places, self.weights[:, component].tolist(), strict=True))

    @property
    def explained(self) -> float | None:
        """The share of the gates' variance over places that the components account for."""
        variance = np.square(self.gates - self.gates.mean(axis=0)).sum()
        missed = np.square(self.gates - self.weights @ self.components).sum()
        return float(1 - missed / variance) if variance else None
