"""The whole batch: its places as CSV and GeoJSON, and what could not be aligned."""

import json
from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any

from espnet_geo.geo.places import CAUTION
from espnet_geo.reports.table import Cell, ResultTable
from espnet_geo.text import join_words
from espnet_geo.transcription.interview import Interview, SpeakerPlace


def place_rows(interviews: Sequence[Interview]) -> list[dict[str, Any]]:
    return [{"recording": i.name} | asdict(place) for i in interviews for place in i.places]


def places_csv(interviews: Sequence[Interview]) -> str:
    header = ["recording", *(field.name for field in fields(SpeakerPlace)), "caution"]
    rows = [[*row.values(), CAUTION] for row in place_rows(interviews)]
    # With the mark, Excel reads the names as UTF-8.
    return "\ufeff" + ResultTable(header, rows).csv(decimals=5)


def places_geojson(interviews: Sequence[Interview]) -> str:
    features = []
    for row in place_rows(interviews):
        point = {"type": "Point", "coordinates": [row.pop("lon"), row.pop("lat")]}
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
