"""Areas on the map: a user's boundary, or the surroundings of some places."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.affinity import scale
from shapely.geometry import shape

from espnet_geo.errors import InputError, first_line
from espnet_geo.files import read_bytes
from espnet_geo.geo.places import KM_PER_DEGREE, Place, centre, nearest_km, squeeze_at, unwrap

MAX_GEOJSON_BYTES = 100_000_000
MIN_MARGIN_KM = 1.0


@dataclass(frozen=True)
class Area:
    """x is longitude and y latitude. Longitudes run on around `meridian`, also past 180."""

    polygons: Any
    meridian: float = 0.0

    def __post_init__(self) -> None:
        shapely.prepare(self.polygons)

    def holds(self, places: Sequence[Place] | np.ndarray) -> np.ndarray:
        """Takes any array whose last axis is latitude and longitude."""
        lats, lons = np.moveaxis(np.asarray(places, float), -1, 0)
        return np.asarray(shapely.intersects_xy(self.polygons, unwrap(lons, self.meridian), lats))

    def rings(self, step_degrees: float = 1.0) -> list[np.ndarray]:
        """The outlines, as (points, 2) of latitude and longitude."""
        parts = shapely.get_parts(self.polygons.segmentize(step_degrees))
        return [shapely.get_coordinates(ring)[:, ::-1] for ring in shapely.get_rings(parts)]


def area_around(places: Collection[Place], margin_km: float) -> Area:
    """The places' convex hull, with a margin."""
    middle = centre(places)
    squeeze = squeeze_at(middle.lat)
    lats, lons = np.array(list(places)).T
    hull = shapely.multipoints(np.stack([unwrap(lons, middle.lon) * squeeze, lats], 1)).convex_hull
    widened = hull.buffer(max(margin_km, MIN_MARGIN_KM) / KM_PER_DEGREE)
    return Area(scale(widened, 1 / squeeze, origin=(0, 0)), middle.lon)


def support_of(places: Collection[Place]) -> Area:
    """Where places have neighbours around them: their hull, widened by their mean spacing."""
    spacing = nearest_km(places, places, rank=2).mean() if len(places) > 1 else 0
    return area_around(places, float(spacing))


def _geometries(node: Any) -> Iterator[Any]:
    if node["type"] == "FeatureCollection":
        yield from (geometry for feature in node["features"] for geometry in _geometries(feature))
    elif geometry := (node["geometry"] if node["type"] == "Feature" else node):
        yield shape(geometry)


def read_boundary(path: Path) -> Area:
    """The union of a GeoJSON file's polygons."""
    data = read_bytes(path, MAX_GEOJSON_BYTES)
    try:
        parts = shapely.get_parts(shapely.make_valid(list(_geometries(json.loads(data)))))
        union = shapely.force_2d(shapely.union_all([part for part in parts if part.area > 0]))
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
        shapely.errors.ShapelyError,
    ) as error:
        raise InputError(f"{path}: is not GeoJSON: {first_line(error)}") from error
    if union.is_empty:
        raise InputError(f"{path}: holds no polygon; give the area, not its outline or points")
    if (np.abs(union.bounds) > (180.001, 90, 180.001, 90)).any():
        raise InputError(f"{path}: is not in degrees; save it as WGS 84")
    return Area(union)
