"""The paper's perturbation: move places by a set mean distance, and keep them inside an area."""

from collections.abc import Sequence

import numpy as np
from geopy.distance import EARTH_RADIUS
from scipy.optimize import brentq

from espnet_geo.geo.area import Area
from espnet_geo.geo.places import Place, nearest_km, unwrap

BEARINGS_AT_ONCE = 64
MAX_DRAWS = 40
# At the very limit of a place's reach, only one bearing would do.
SLACK = 0.01


class UnreachableError(ValueError):
    """No such mean displacement keeps every place inside."""


def move(places: np.ndarray, km: np.ndarray, bearings: np.ndarray) -> np.ndarray:
    """Along great circles. Places are (..., 2) in degrees, and bearings in radians."""
    lat, lon = np.radians(np.moveaxis(places, -1, 0))
    arc = km / EARTH_RADIUS
    sine = np.sin(lat) * np.cos(arc) + np.cos(lat) * np.sin(arc) * np.cos(bearings)
    across = np.sin(bearings) * np.sin(arc) * np.cos(lat)
    east = np.arctan2(across, np.cos(arc) - np.sin(lat) * sine)
    return np.stack([np.degrees(np.arcsin(sine)), unwrap(np.degrees(lon + east), 0)], axis=-1)


def _feasible_radii(places: np.ndarray, area: Area) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest. The least is above 0 for a place that starts outside."""
    edge = np.concatenate(area.rings(step_degrees=0.01))
    # The farthest point from a place is the nearest to its antipode.
    antipodes = places * (-1, 1) + (0, 180)
    farthest = np.pi * EARTH_RADIUS - nearest_km(antipodes, edge[:: 1 + len(edge) // 5000])
    least = np.where(area.holds(places), 0, (1 + SLACK) * nearest_km(places, edge))
    return least, np.maximum(least, (1 - SLACK) * farthest)


def _radii(raw: np.ndarray, least: np.ndarray, most: np.ndarray, mean_km: float) -> np.ndarray:
    if not least.mean() <= mean_km <= most.mean():
        raise UnreachableError(
            f"the mean displacement can only be {least.mean():.0f} to {most.mean():.0f} km"
        )

    def excess(scale: float) -> float:
        return float(np.clip(scale * raw, least, most).mean() - mean_km)

    return np.asarray(np.clip(brentq(excess, 0, (most / raw).max()) * raw, least, most))


def _draw_inside(
    places: np.ndarray, radii: np.ndarray, area: Area, rng: np.random.Generator
) -> np.ndarray:
    """Redraw each bearing until its place lands inside. One that never does is NaN."""
    moved, pending = np.full_like(places, np.nan), np.arange(len(places))
    for _ in range(MAX_DRAWS):
        bearings = rng.uniform(0, 2 * np.pi, (len(pending), BEARINGS_AT_ONCE))
        tried = move(places[pending, None], radii[pending, None], bearings)
        inside = area.holds(tried)
        landed = inside.any(axis=1)
        moved[pending[landed]] = tried[landed, inside[landed].argmax(axis=1)]
        if not len(pending := pending[~landed]):
            break
    return moved


def perturb(places: Sequence[Place], mean_km: float, area: Area, seed: int) -> list[Place]:
    """Raw radii are uniform. One scale fits their mean, with each clipped to what is feasible."""
    rng, start = np.random.default_rng(seed), np.array(places, float)
    raw = 1 - rng.random(len(start))
    least, most = _feasible_radii(start, area)
    while True:
        radii = _radii(raw, least, most, mean_km)
        moved = _draw_inside(start, radii, area, rng)
        if not (stuck := np.isnan(moved[:, 0])).any():
            return [Place(*pair) for pair in moved.tolist()]
        # Such a circle meets the area in a sliver at most, as between an island and the coast.
        outwards = stuck & (least > 0) & (radii < 1.5 * least + 1) & (1.1 * radii + 0.1 < most)
        least = np.where(outwards, 1.1 * radii + 0.1, least)
        most = np.where(stuck & ~outwards, 0.95 * radii, most)
        if (most < least).any():
            place = places[int((most < least).argmax())]
            raise UnreachableError(f"`{place}` is too far outside the boundary to land in it")
