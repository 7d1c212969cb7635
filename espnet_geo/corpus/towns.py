"""Coordinates for the places that a corpus only names."""

import re
from collections.abc import Sequence

import numpy as np

from espnet_geo.corpus.findings import Findings
from espnet_geo.errors import InputError
from espnet_geo.formats.utterance import Utterance
from espnet_geo.geo import gazetteer
from espnet_geo.geo.places import FAR_KM, Place, distance_km, nearest_km, typical_area
from espnet_geo.grouping import group_by

LEAST_NAMES = 3  # with fewer places, nothing is learnt from where they are
LONELY_KM, LONELY_SPACINGS = 100.0, 10


def _town(name: str) -> str:
    """Less the code in `Gent (I241p)`."""
    return re.sub(r" \(.*\)$", "", name)


def names_towns(turns: Sequence[Utterance]) -> bool:
    """Whether a corpus with no coordinates has places by name, and not just by code."""
    names = {turn.place_name for turn in turns} - {""}
    return len(names) >= LEAST_NAMES and any(gazetteer.towns_named(_town(name)) for name in names)


def place_by_name(turns: Sequence[Utterance], findings: Findings) -> None:
    """Look up those that have a place's name and no coordinates."""
    named = group_by((t for t in turns if t.place_name and not t.place), lambda t: t.place_name)
    candidates = (gazetteer.towns_named(_town(name)) for name in named)
    sure = {towns[0].place for towns in candidates if len(towns) == 1}
    sure |= {turn.place for turn in turns if turn.place}
    area = typical_area(sure) if len(sure) >= LEAST_NAMES else None
    spacing = float(np.median(nearest_km(sure, sure, rank=2))) if area else 0.0
    most_km = max(LONELY_KM, LONELY_SPACINGS * spacing)

    def is_possible(place: Place) -> bool:
        return not area or distance_km(place, area[0]) <= area[1] + FAR_KM

    def has_neighbour(place: Place) -> bool:
        return not area or nearest_km([place], sure - {place})[0] <= most_km

    for name, own in named.items():
        with findings.on(*own):
            town = gazetteer.town_named(_town(name), is_possible)
            # A village that the gazetteer lacks may have a namesake anywhere.
            if "," not in name and not (is_possible(town.place) and has_neighbour(town.place)):
                raise InputError(
                    f"the gazetteer's only {name!r} is far from the other places; "
                    f"write '{town}' if that is meant, or give its coordinates"
                )
            for turn in own:
                turn.place = town.place
