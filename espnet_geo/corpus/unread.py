"""A table's columns that are not read, though they look like coordinates, times or text."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from espnet_geo.audio.reading import MAX_OVERSHOOT_SECONDS, duration_of
from espnet_geo.errors import InputError
from espnet_geo.formats.sheets import heading_key
from espnet_geo.formats.times import parse_times
from espnet_geo.formats.utterance import Utterance
from espnet_geo.geo.notation import is_pair

_COORDINATE_HEADING = re.compile(
    r"co[oö]rd|koord|gps|wgs|geom|latit|longit|latlon|easting|northing|breedte|breite|lambert"
    r"|(?<![a-z])(lat|lon|lng|utm)(?![a-z])|^(rd.?)?[xy](.?(rd|l72))?$",
    re.IGNORECASE,
)
_DEGREES = re.compile(r"-?1?\d?\d[.,]\d\d+")
_WITH_DEGREE_SIGN = re.compile(r"[-NSEW ]*\d[\d.,]* ?°.*[\d'\"NSEWOBL]")
_TIME_HEADING = re.compile(r"start|begin|end|stop|onset|[xt]m(in|ax)|from$|to$|time(s|code)")
_TEXT_HEADING = re.compile(r"te[xk]s?t|transcr|ortho|words|utter|phrase|senten", re.IGNORECASE)
_TIME_CELL = re.compile(r"\d[\d\s:;.,'\"hms>\u2013-]*")
SAMPLED_RECORDINGS = 20
# Headings with their cells, in the first rows.
Unread = Sequence[tuple[str, list[str]]]


def _filled(cells: Sequence[str]) -> list[str]:
    return [cell for cell in cells if cell]


def listed(headings: Sequence[str]) -> str:
    return " and ".join(map(repr, dict.fromkeys(headings)))


def like_coordinates(columns: Unread) -> list[str]:
    suspects = [
        heading
        for heading, cells in columns
        if _COORDINATE_HEADING.search(heading)
        or all(_WITH_DEGREE_SIGN.fullmatch(cell) or is_pair(cell) for cell in _filled(cells))
    ]
    for (first, lats), (second, lons) in pairwise(columns):
        if all(map(_DEGREES.fullmatch, _filled(lats + lons))):
            suspects += [first, second]
    return suspects


def like_text(columns: Unread) -> list[str]:
    """Remarks differ less from row to row than what was said does."""
    return [
        heading
        for heading, cells in columns
        if _TEXT_HEADING.search(heading)
        or 2 * len({cell for cell in cells if len(cell.split()) > 3}) > len(cells)
    ]


def _lie_in(turns: Sequence[Utterance], starts: Sequence[str], ends: Sequence[str]) -> bool:
    """Whether the cells, read as times, are stretches of their rows' recordings."""
    with suppress(InputError):
        spans = [parse_times(*cells) for cells in zip(starts, ends, strict=True)]
        if all(end and start < end for start, end in spans):
            rows = list(zip(turns, spans, strict=False))[:SAMPLED_RECORDINGS]
            return all(
                (end or 0) <= duration_of(turn.audio) + MAX_OVERSHOOT_SECONDS
                for turn, (_, end) in rows
                if isinstance(turn.audio, Path)
            )
    return False


def like_times(columns: Unread, turns: Sequence[Utterance]) -> list[str]:
    """For a manifest with no times that are read. `turns` are its rows."""
    timed = [
        (name, cells) for name, cells in columns if all(map(_TIME_CELL.fullmatch, _filled(cells)))
    ]
    if len({(turn.audio, turn.channel) for turn in turns}) < len(
        {(t.audio, t.text) for t in turns}
    ):
        return [heading for heading, cells in timed if len(set(cells)) > 1]
    suspects = [heading for heading, _ in timed if _TIME_HEADING.match(heading_key(heading))]
    for heading, cells in timed:
        halves = [re.split(r"\s*(?:-->|[-\u2013])\s*", cell) for cell in cells]
        if all(len(own) == 2 for own in halves) and _lie_in(turns, *zip(*halves, strict=True)):
            suspects.append(heading)
    for (first, starts), (second, ends) in pairwise(timed):
        if _lie_in(turns, starts, ends):
            suspects += [first, second]
    return suspects
