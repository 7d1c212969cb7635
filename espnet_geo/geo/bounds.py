"""A model's bounding box, which turns degrees into coordinates in [-1, 1]."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from espnet_geo.errors import InputError
from espnet_geo.geo.places import (
    FAR_KM,
    KM_PER_DEGREE,
    Place,
    distance_km,
    refuse_swapped,
    squeeze_at,
    unwrap,
)

MIN_HALF_SPAN = 0.05


@dataclass(frozen=True)
class Bounds:
    """The middle of the box and its half-spans, in degrees."""

    lat: float
    lon: float
    half_lat: float
    half_lon: float

    @classmethod
    def around(cls, places: Collection[Place]) -> Self:
        lats, lons = np.sort(np.array(list(places)), axis=0).T
        # The box leaves out the widest empty stretch of longitude, wherever that lies.
        gaps = np.diff(lons, append=lons[0] + 360)
        east, half_lon = lons[gaps.argmax()], (360 - gaps.max()) / 2
        half_lat = (lats[-1] - lats[0]) / 2
        # Places along one line would otherwise blow a small step off it up to a huge coordinate.
        least = max(MIN_HALF_SPAN, half_lat / 8, half_lon / 8)
        middle = lats[0] + half_lat, unwrap(east - half_lon)
        box = (*middle, max(half_lat, least), max(half_lon, least))
        return cls(*(round(float(degrees), 6) for degrees in box))

    @property
    def half_span_km(self) -> tuple[float, float]:
        return KM_PER_DEGREE * self.half_lat, KM_PER_DEGREE * self.half_lon * squeeze_at(self.lat)

    def scale(self, places: Sequence[Place]) -> np.ndarray:
        """(places, 2). A place outside the box lies outside [-1, 1]."""
        lats, lons = np.array(places, dtype=np.float64).T
        scaled = [(lats - self.lat) / self.half_lat, unwrap(lons - self.lon) / self.half_lon]
        return np.stack(scaled, axis=1).astype(np.float32)

    def unscale(self, coords: np.ndarray) -> list[Place]:
        lats, lons = (coords.astype(np.float64) * (self.half_lat, self.half_lon)).T
        lats, lons = np.clip(lats + self.lat, -90, 90), unwrap(lons + self.lon)
        return [Place(*pair) for pair in np.stack([lats, lons], axis=1).round(5).tolist()]

    def nearest_to(self, place: Place) -> Place:
        """Inside the box."""
        coords = self.scale([place])
        return place if np.abs(coords).max() <= 1 else self.unscale(coords.clip(-1, 1))[0]

    @property
    def _reach_km(self) -> float:
        middle, *corners = self.unscale(np.array([[0, 0], [1, 1], [-1, 1]]))
        return 2 * max(distance_km(middle, corner) for corner in corners)

    def reaches(self, place: Place) -> bool:
        """Whether its gates would mean anything."""
        is_inside = np.abs(self.scale([place])).max() <= 1
        return is_inside or distance_km(place, Place(self.lat, self.lon)) <= self._reach_km + FAR_KM

    def check(self, place: Place) -> None:
        if not self.reaches(place):
            refuse_swapped(place, middle := Place(self.lat, self.lon), self._reach_km)
            raise InputError(
                f"`{place}` is {distance_km(place, middle):.0f} km from the model's area ({self}); "
                "give a nearer one"
            )

    def __str__(self) -> str:
        return f"latitude {self.lat} +/- {self.half_lat}, longitude {self.lon} +/- {self.half_lon}"
