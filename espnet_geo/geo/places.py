"""A place is a latitude and a longitude in degrees."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from geopy.distance import EARTH_RADIUS, great_circle

from espnet_geo.errors import InputError

# Nearer than this, a place is an outlier at worst; no slip of the pen is suspected.
FAR_KM = 500.0
KM_PER_DEGREE = math.radians(EARTH_RADIUS)
CAUTION = (
    "A predicted place is an estimate of how the speech sounds, not of where anyone lives. It "
    "always lies among the model's training places, even for like speech from beyond them. "
    "A place is personal data."
)
OK, UNFAMILIAR = "ok", "unfamiliar"
UNRELIABLE = "unreliable"  # the head did no better than always guessing the centre


class Place(NamedTuple):
    lat: float
    lon: float

    def __str__(self) -> str:
        return f"{self.lat} {self.lon}"


Places = Collection[Place] | np.ndarray


def distance_km(a: Place, b: Place) -> float:
    return float(great_circle(a, b).km)


def distances_km(places: Places, others: Places) -> np.ndarray:
    """Pair by pair."""
    return _arc_km(np.linalg.norm(unit_vectors(places) - unit_vectors(others), axis=1))


def _arc_km(chords: np.ndarray) -> np.ndarray:
    return np.asarray(2 * EARTH_RADIUS * np.arcsin(np.minimum(chords / 2, 1)))


def squeeze_at(lat: float) -> float:
    """How long a degree of longitude is, as a share of one of latitude. Never 0."""
    return max(0.05, math.cos(math.radians(lat)))


def unwrap(lons: np.ndarray, meridian: float = 0.0) -> np.ndarray:
    """The same longitudes, within 180 degrees of a meridian."""
    return np.asarray((lons - meridian + 180) % 360 - 180 + meridian)


def unit_vectors(places: Places) -> np.ndarray:
    degrees = places if isinstance(places, np.ndarray) else np.array(list(places), float)
    lat, lon = np.radians(degrees.reshape(-1, 2)).T
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=1)


def from_unit_vectors(vectors: np.ndarray) -> list[Place]:
    x, y, z = vectors.T
    degrees = np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]).round(5)
    return [Place(*pair) for pair in degrees.T.tolist()]


def centre(places: Collection[Place]) -> Place:
    """The mean on the sphere, which holds across the 180th meridian."""
    x, y, z = unit_vectors(places).mean(axis=0)
    return Place(math.degrees(math.atan2(z, math.hypot(x, y))), math.degrees(math.atan2(y, x)))


def nearest_km(places: Places, others: Places, rank: int = 1) -> np.ndarray:
    """From each place to the nearest of the others, or with `rank` 2 the second nearest."""
    from scipy.spatial import KDTree  # slow to import

    chords = KDTree(unit_vectors(others)).query(unit_vectors(places), k=[rank])[0][:, 0]
    return _arc_km(chords)


def refuse_swapped(place: Place, middle: Place, reach_km: float) -> None:
    """Refuse a place that is far from an area, but in it once its two numbers are swapped."""
    if abs(place.lon) > 90:
        return
    swapped = Place(place.lon, place.lat)
    distance = distance_km(place, middle)
    if distance > reach_km + FAR_KM and distance_km(swapped, middle) < distance / 4:
        raise InputError(
            f"`{place}` is {distance:.0f} km from the other places; "
            f"latitude comes first, so swap it to `{swapped}`"
        )


def typical_area(places: Collection[Place]) -> tuple[Place, float]:
    """A middle and a reach in km that a minority of wrong places cannot move."""
    vectors = unit_vectors(places)
    middle = list(places)[int((vectors @ np.median(vectors, axis=0)).argmax())]
    return middle, 5 * float(np.median([distance_km(place, middle) for place in places]))
