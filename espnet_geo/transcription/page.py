"""One page with the map and the texts, which needs no server and no network."""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from importlib.resources import files
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
import numpy as np

from espnet_geo.bundle import Bundle
from espnet_geo.files import relative_url
from espnet_geo.formats.annotation import Segment
from espnet_geo.geo.area import Area
from espnet_geo.geo.outlines import CREDIT
from espnet_geo.geo.places import CAUTION, Place
from espnet_geo.reports.figures import COLOURS, figure
from espnet_geo.reports.maps import Map
from espnet_geo.text import clean_text, join_words
from espnet_geo.transcription.folder import OutputFolder
from espnet_geo.transcription.interview import Interview
from espnet_geo.transcription.overview import place_rows

DOUBTFUL = 0.5
MOST_CIRCLES = 60
_UNSEEN_SPACE = "\u200b"  # between the words of a script that has no spaces


def _draw_map(
    path: Path, rows: Sequence[Mapping[str, Any]], bundle: Bundle, outline: Area | None
) -> list[list[float]]:
    """Returns where each place lies on the image, in percent from the left and the top."""
    places = [Place(row["lat"], row["lon"]) for row in rows]
    known = bundle.training_places
    if bundle.bounds and not known:
        known = bundle.bounds.unscale(np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]]))
    area = Map([*places, *known], bundle.landmarks, outline)
    with figure([path], 9, 9 * area.shape + 0.6, is_cropped=False) as drawn:
        area.draw(axes := drawn.subplots())
        axes.plot(*area.xy(known), "+", color=COLOURS[6], markersize=4, markeredgewidth=0.7)
        for row, place in zip(rows, places, strict=True):
            if row["radius_km"] and len(rows) <= MOST_CIRCLES:
                area.shade_circle(axes, place, row["radius_km"], COLOURS[1])
    shares = (axes.transData + drawn.transFigure.inverted()).transform(area.xy(places).T)
    return list(np.round(100 * ([0, 1] + shares * [1, -1]), 2).tolist())


def _row(segment: Segment) -> list[object]:
    """As page.js reads it. Each word has its start in hundredths, and its confidence in percent."""
    words, numbers, start = segment.all_words(), [], segment.start
    for _, word in words:
        start = word.start if word else start
        numbers += [
            round(100 * (start - segment.start)),
            int(100 * word.confidence) if word else -1,
        ]
    texts = [text for text, _ in words]
    spaces = (
        " " if " " in join_words([a[-1], b[0]]) else _UNSEEN_SPACE for a, b in pairwise(texts)
    )
    text = "".join(map("".join, zip_longest(texts, spaces, fillvalue="")))
    return [segment.start, segment.end, segment.speaker, text, segment.doubt, numbers]


def _data(interview: Interview, folder: OutputFolder) -> dict[str, object]:
    playable = folder.playable(interview.name)
    audio = playable if playable.exists() else interview.audio
    return {
        "name": interview.name,
        "seconds": interview.seconds,
        "language": interview.language or "",
        "audio": relative_url(audio, folder.path),
        "rows": [_row(segment) for segment in interview.segments if segment.text or segment.doubt],
    }


def as_page(
    interviews: Sequence[Interview],
    failures: Mapping[Path, str],
    bundle: Bundle,
    outline: Area | None,
    folder: OutputFolder,
) -> str:
    image, rows = None, place_rows(interviews)
    texts = [interview for interview in interviews if not interview.is_only_located]
    names = {interview.name for interview in texts}
    for number, row in enumerate(rows, 1):
        link = urlencode({"recording": row["recording"], "speaker": row["speaker"]})
        row["link"] = link if row["recording"] in names else f"place{number}"
    if placed := [row for row in rows if row["lat"] is not None]:
        points = _draw_map(path := folder.scratch / "map.png", placed, bundle, outline)
        image = base64.b64encode(path.read_bytes()).decode()
        path.unlink()
        for row, (x, y) in zip(placed, points, strict=True):
            row |= {"x": x, "y": y}
    data = [_data(interview, folder) for interview in texts]
    script = files(__package__).joinpath("page.js").read_text(encoding="utf-8")
    loader = jinja2.PackageLoader(__package__, "")
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    return templates.get_template("page.html").render(
        # Without <, no text can end the element that holds it.
        data=json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        failures={
            clean_text(path.name): clean_text(why.replace(f"{path.parent}/", ""))
            for path, why in failures.items()
        },
        places=rows,
        has_texts=bool(texts) or not rows,
        credit=CREDIT,
        map=image,
        model=bundle.note or bundle.backbone.origin,
        caution=CAUTION,
        doubtful=DOUBTFUL,
    )
