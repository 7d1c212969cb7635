"""A head's errors on held-out places, beside those of always guessing the centre."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

import numpy as np

from espnet_geo.geo.places import Place, centre, distances_km
from espnet_geo.grouping import group_by

MOST_CENTRES_TRIED = 200


def best_centre(places: Collection[Place]) -> Place:
    """Their mean, or one of them if that is nearer to the rest, as it is on a whole globe."""
    tried = [centre(places), *sorted(places)[:: 1 + len(places) // MOST_CENTRES_TRIED]]
    return min(tried, key=lambda own: distances_km(places, [own]).mean())


@dataclass(frozen=True)
class HeldOut:
    """For each place, the mean over its speakers."""

    places: Sequence[Sequence[float]]
    km: Sequence[float]
    centre_km: Sequence[float]

    @classmethod
    def of(cls, true: Sequence[Place], predicted: Sequence[Place], middle: Place) -> Self:
        errors = distances_km(true, predicted).tolist()
        by_place = group_by(range(len(true)), true.__getitem__)
        means = [fmean(errors[number] for number in own) for own in by_place.values()]
        return cls([*by_place], means, distances_km(by_place, [middle]).tolist())

    def mean_km_at(self, places: Sequence[Sequence[float]]) -> float:
        """Over those of its places that are among these; infinite if none is."""
        wanted = set(map(tuple, places))
        own = [km for place, km in zip(self.places, self.km, strict=True) if tuple(place) in wanted]
        return fmean(own) if own else np.inf

    @property
    def beats_centre(self) -> bool:
        return fmean(self.km) < fmean(self.centre_km)

    @property
    def surely_beats_centre(self) -> bool:
        """By a one-sided paired t test at 5%. The best of many candidates can lead by luck."""
        from scipy.stats import ttest_rel  # slow to import

        return bool(ttest_rel(self.km, self.centre_km, alternative="less").pvalue < 0.05)

    def __str__(self) -> str:
        return (
            f"errs by {fmean(self.km):,.0f} km on {len(self.km):,} held-out places, "
            f"and always guessing the centre by {fmean(self.centre_km):,.0f}"
        )
