"""The whole batch: its places as CSV and GeoJSON, and one page with the map and the texts."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from espnet_geo.bundle import Bundle
from espnet_geo.geo.area import Area
from espnet_geo.geo.places import CAUTION, KM_PER_DEGREE, Place, squeeze_at
from espnet_geo.reports.figures import COLOURS, GREY, figure
from espnet_geo.reports.maps import Map
from espnet_geo.reports.table import ResultTable
from espnet_geo.text import clean_text
from espnet_geo.transcription.interview import Interview, SpeakerPlace

DOUBTFUL = 0.5
MOST_CIRCLES, MOST_NUMBERS = 60, 300


def _rows(interviews: Sequence[Interview]) -> list[dict[str, Any]]:
    return [{"recording": i.name} | asdict(place) for i in interviews for place in i.places]


def places_csv(interviews: Sequence[Interview]) -> str:
    header = ["recording", *(field.name for field in fields(SpeakerPlace)), "caution"]
    rows = [[*row.values(), CAUTION] for row in _rows(interviews)]
    # With the mark, Excel reads the names as UTF-8.
    return "\ufeff" + ResultTable(header, rows).csv(decimals=5)


def places_geojson(interviews: Sequence[Interview]) -> str:
    features = []
    for row in _rows(interviews):
        point = {"type": "Point", "coordinates": [row.pop("lon"), row.pop("lat")]}
        features.append({"type": "Feature", "geometry": point, "properties": row})
    collection = {"type": "FeatureCollection", "caution": CAUTION, "features": features}
    return json.dumps(collection, indent=1, ensure_ascii=False) + "\n"


def _draw_map(
    path: Path, rows: Sequence[Mapping[str, Any]], bundle: Bundle, outline: Area | None
) -> None:
    places = [Place(row["lat"], row["lon"]) for row in rows]
    corners = np.array([[-1, -1], [-1, 1], [1, 1], [1, -1], [-1, -1]])
    box = bundle.bounds.unscale(corners) if bundle.bounds else []
    area, angles = Map([*places, *box], bundle.landmarks, outline), np.linspace(0, 2 * np.pi, 60)
    with figure(path, 9, 9 * area.shape + 0.6) as drawn:
        area.draw(axes := drawn.subplots())
        axes.plot(*area.xy(box), "--", color=GREY, linewidth=0.8)
        axes.plot(*area.xy(places), "o", color=COLOURS[4], markersize=4.5, zorder=4)
        marked = zip(rows, area.xy(places).T, strict=True) if len(rows) <= MOST_NUMBERS else ()
        for number, (row, (x, y)) in enumerate(marked, 1):
            below = {"xytext": (3, -10), "textcoords": "offset points", "zorder": 5}
            axes.annotate(str(number), (x, y), color=COLOURS[4], weight="bold", **below)  # type: ignore[arg-type]
            if row["radius_km"] and len(rows) <= MOST_CIRCLES:
                ring = row["radius_km"] / KM_PER_DEGREE * np.exp(1j * angles)
                axes.fill(x + ring.real / squeeze_at(y), y + ring.imag, COLOURS[1], alpha=0.15)


def as_page(
    interviews: Sequence[Interview],
    failures: Mapping[Path, str],
    bundle: Bundle,
    outline: Area | None,
    scratch: Path,
) -> str:
    image = None
    if rows := _rows(interviews):
        _draw_map(scratch / "map.png", rows, bundle, outline)
        image = base64.b64encode((scratch / "map.png").read_bytes()).decode()
        (scratch / "map.png").unlink()
    loader = jinja2.PackageLoader(__package__, "")
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    templates.filters["clock"] = lambda s: f"{s // 3600:.0f}:{s // 60 % 60:02.0f}:{int(s % 60):02d}"
    return templates.get_template("page.html").render(
        interviews=interviews,
        failures={
            clean_text(path.name): clean_text(why.replace(f"{path.parent}/", ""))
            for path, why in failures.items()
        },
        places=rows,
        map=image,
        model=bundle.note or bundle.backbone.origin,
        caution=CAUTION,
        doubtful=DOUBTFUL,
    )
