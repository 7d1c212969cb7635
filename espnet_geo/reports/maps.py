"""Maps of places, in degrees, drawn to scale at their own latitude."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from espnet_geo.formats.utterance import NO_REGION, Utterance
from espnet_geo.geo.area import Area
from espnet_geo.geo.bounds import Bounds
from espnet_geo.geo.gazetteer import towns_around
from espnet_geo.geo.outlines import CREDIT, LAKE_LEVELS, lines_around
from espnet_geo.geo.places import KM_PER_DEGREE, Place, centre, distances_km, squeeze_at, unwrap
from espnet_geo.grouping import group_by
from espnet_geo.reports.figures import GREY

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MARGIN = 1.12
TOWNS_TRIED, CIRCLE_GRID, WATER = 300, 150, "#D9E7F2"


def landmarks(utterances: Iterable[Utterance]) -> dict[str, Place]:
    """Names to put on a map, best known first: those of places, or else of regions."""
    distinct = {u.place: u for u in utterances if u.place}.values()
    # `Gent 2` and `Gent (I241p)` are both Gent.
    named = group_by(distinct, lambda u: re.sub(r" (\d+|\(.*\))$", "", u.place_name) or u.region)
    named.pop(NO_REGION, None)
    order = sorted(named, key=lambda name: (-len(named[name]), name))
    return {name: centre([u.known_place for u in named[name]]) for name in order}


class Map:
    def __init__(
        self, places: Collection[Place], names: Mapping[str, Place], outline: Area | None = None
    ) -> None:
        self.bounds, self._names = Bounds.around(places), names
        self._rings = outline.rings() if outline else []
        self._squeeze = squeeze_at(self.bounds.lat)

    @property
    def shape(self) -> float:
        """Height over width, within what fits a page."""
        return min(1.3, max(0.3, self.bounds.half_lat / (self.bounds.half_lon * self._squeeze)))

    def xy(self, places: Iterable[Place] | np.ndarray) -> np.ndarray:
        """(2, places). Longitudes run on across the 180th meridian."""
        lats, lons = np.array(list(places), float).reshape(-1, 2).T
        return np.stack([unwrap(lons, self.bounds.lon), lats])

    def draw(self, axes: "Axes", most_names: int = 24) -> None:
        """The frame, the world, any outline, a scale bar, and as many names as fit."""
        from matplotlib.ticker import MaxNLocator

        box = self.bounds
        half_x = MARGIN * max(box.half_lon, box.half_lat / self._squeeze / self.shape)
        half_y = MARGIN * max(box.half_lat, box.half_lon * self._squeeze * self.shape)
        half_x, half_y = min(half_x, 180), min(half_y, 90)
        axes.set(xlim=(box.lon - half_x, box.lon + half_x), xlabel="Longitude (°E)")
        axes.set(ylim=(box.lat - half_y, box.lat + half_y), ylabel="Latitude (°N)")
        for ring in self._rings:
            axes.plot(*self.xy(ring), color="#BBBBBB", linewidth=0.7, zorder=0)
        axes.set_aspect(1 / self._squeeze)
        axes.xaxis.set_major_formatter(lambda x, _: f"{180 - (180 - x) % 360:.5g}")
        km_per_x = KM_PER_DEGREE * self._squeeze
        bar_km = MaxNLocator(5, steps=[1, 2, 5]).tick_values(0, 2 * half_x * km_per_x)[1] / 2
        left, bottom = box.lon - 0.96 * half_x, box.lat - 0.93 * half_y
        axes.plot([left, left + bar_km / km_per_x], [bottom, bottom], color="black", linewidth=1.5)
        self._write(axes, f"{bar_km:g} km", (left, bottom), "left")
        self._draw_world(axes, half_y, half_x)
        towns = towns_around(Place(box.lat, box.lon), 0.9 * half_y, 0.92 * half_x, TOWNS_TRIED)
        by_size = [(town.name, town.place) for town in towns]
        taken: list[np.ndarray] = []
        room = np.array([half_x, half_x * self._squeeze / 3]) * 1.3 / math.sqrt(most_names)
        for name, place in (*by_size[: most_names // 2], *self._names.items(), *by_size):
            point = self.xy([place])[:, 0]
            if len(taken) < most_names and all((abs(point - at) > room).any() for at in taken):
                taken.append(point)
                self._write(axes, name[:30], tuple(point), "center")
                if (name, place) in by_size:
                    axes.plot(*point, ".", color=GREY, markersize=3, zorder=0.5)

    def _draw_world(self, axes: "Axes", half_lat: float, half_lon: float) -> None:
        from matplotlib.collections import LineCollection, PolyCollection

        box = Place(self.bounds.lat, self.bounds.lon), half_lat, half_lon
        shores = sorted(lines_around("gshhs", *box), key=lambda shore: shore[0])
        colours = [WATER if level in LAKE_LEVELS else "white" for level, _ in shores]
        land = PolyCollection([line for _, line in shores], facecolors=colours, zorder=-2)
        lines = [line for _, line in lines_around("countries", *box)]
        borders = LineCollection(lines, colors="#999999", linewidths=0.6, zorder=-1)
        axes.set_facecolor(WATER)
        for collection in (land, borders):
            axes.add_collection(collection, autolim=False)
        corner = {"transform": axes.transAxes, "ha": "right", "va": "bottom"}
        axes.text(0.995, 0.005, CREDIT, color=GREY, fontsize=5, **corner)  # type: ignore[arg-type]

    @staticmethod
    def shade_circle(axes: "Axes", middle: Place, km: float, colour: str) -> None:
        """As a contour of the distance, which holds across the 180th meridian and the poles."""
        limits = axes.get_xlim(), axes.get_ylim()
        lons, lats = np.meshgrid(*(np.linspace(*own, CIRCLE_GRID) for own in limits))
        distances = distances_km(np.stack([lats, lons], axis=2).reshape(-1, 2), [middle])
        axes.contourf(lons, lats, distances.reshape(lons.shape), [0, km], colors=colour, alpha=0.15)

    @staticmethod
    def _write(axes: "Axes", text: str, point: tuple[float, float], align: str) -> None:
        from matplotlib.patheffects import withStroke

        halo = [withStroke(linewidth=2, foreground="white")]
        offset = {"xytext": (0, 3), "textcoords": "offset points"}
        axes.annotate(text, point, ha=align, fontsize=7.5, path_effects=halo, **offset)  # type: ignore[arg-type]
