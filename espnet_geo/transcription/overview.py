"""The whole batch: its places as CSV and GeoJSON, and what could not be aligned."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from espnet_geo.geo.places import CAUTION
from espnet_geo.reports.table import Cell, ResultTable
from espnet_geo.text import join_words
from espnet_geo.transcription.interview import Interview

_COLUMNS = (
    "recording", "speaker", "lat", "lon", "radius_km", "basis", "seconds_heard", "caution",
    "near", "status",
)  # fmt: skip


def place_rows(interviews: Sequence[Interview]) -> list[dict[str, Any]]:
    return [{"recording": i.name} | asdict(place) for i in interviews for place in i.places]


def places_csv(interviews: Sequence[Interview]) -> str:
    rows = [
        [(row | {"caution": CAUTION})[name] for name in _COLUMNS] for row in place_rows(interviews)
    ]
    # With the mark, Excel reads the names as UTF-8.
    return "\ufeff" + ResultTable(list(_COLUMNS), rows).csv(decimals=5)


def places_geojson(interviews: Sequence[Interview]) -> str:
    features = []
    for row in place_rows(interviews):
        degrees = [row.pop("lon"), row.pop("lat")]
        point = None if None in degrees else {"type": "Point", "coordinates": degrees}
        features.append({"type": "Feature", "geometry": point, "properties": row})
    collection = {"type": "FeatureCollection", "caution": CAUTION, "features": features}
    return json.dumps(collection, indent=1, ensure_ascii=False) + "\n"


def unaligned_csv(interviews: Sequence[Interview]) -> str:
    rows: list[list[Cell]] = [
        [own.name, s.speaker, s.start, s.end, s.doubt, join_words(s.untimed_words()) or s.text]
        for own in interviews
        for s in own.segments
        if s.doubt
    ]
    header = ["recording", "speaker", "start", "end", "reason", "words"]
    return "\ufeff" + ResultTable(header, rows).csv(decimals=3)
