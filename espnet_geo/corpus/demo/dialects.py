"""A caricature of the southern Dutch dialects: nine regions, and sound changes across them.

The changes are of the kinds that dialectology describes; their lines and widths are invented.
Many form chains, so that one sound means different words in different places.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from espnet_geo.corpus.demo.lexicon import Syllable
from espnet_geo.geo.places import Place

KM_PER_LAT, KM_PER_LON = 111.2, 70.0  # at 51 degrees north
TOWN_SPREAD_KM = 5.0
ISOGLOSS_WIDTH_KM = 8.0

Towns = dict[str, Place]

TRAINED_REGIONS: dict[str, Towns] = {
    "Brabants": {
        "Antwerpen": Place(51.22, 4.40),
        "Mechelen": Place(51.03, 4.48),
        "Leuven": Place(50.88, 4.70),
        "Aarschot": Place(50.99, 4.84),
        "Turnhout": Place(51.32, 4.94),
        "Geel": Place(51.16, 4.99),
    },
    "Frans-Vlaams": {
        "Bergues": Place(50.97, 2.43),
        "Cassel": Place(50.80, 2.49),
        "Hazebrouck": Place(50.72, 2.54),
        "Bailleul": Place(50.74, 2.73),
    },
    "Oost-Vlaams": {
        "Eeklo": Place(51.19, 3.57),
        "Oudenaarde": Place(50.85, 3.60),
        "Gent": Place(51.05, 3.72),
        "Zottegem": Place(50.87, 3.81),
    },
    "Oost-Vlaams>Brabants": {
        "Ninove": Place(50.83, 4.02),
        "Aalst": Place(50.94, 4.04),
        "Dendermonde": Place(51.03, 4.10),
        "Sint-Niklaas": Place(51.16, 4.14),
    },
    "West-Vlaams": {
        "Diksmuide": Place(51.03, 2.86),
        "Ieper": Place(50.85, 2.89),
        "Roeselare": Place(50.95, 3.12),
        "Brugge": Place(51.21, 3.22),
        "Kortrijk": Place(50.83, 3.26),
    },
}
HELD_OUT_REGIONS: dict[str, Towns] = {
    "Limburgs": {
        "Hasselt": Place(50.93, 5.34),
        "Tongeren": Place(50.78, 5.46),
        "Genk": Place(50.97, 5.50),
        "Bree": Place(51.14, 5.60),
    },
    "Limburgs>Brabants": {"Sint-Truiden": Place(50.82, 5.19), "Beringen": Place(51.05, 5.23)},
    "Vlaams>Zeeuws": {"Oostburg": Place(51.33, 3.49), "Axel": Place(51.27, 3.91)},
    "West-Vlaams>Oost-Vlaams": {"Waregem": Place(50.89, 3.43), "Aalter": Place(51.09, 3.45)},
}


class SoundChange(NamedTuple):
    """`before` becomes `after` on one side of a line of latitude or longitude."""

    part: Literal["onset", "vowel", "coda"]
    before: str
    after: str
    side: Literal["north", "east", "south", "west"]
    line: float

    def probability(self, place: Place) -> float:
        north, east = (place.lat - self.line) * KM_PER_LAT, (place.lon - self.line) * KM_PER_LON
        beyond_km = {"north": north, "south": -north, "east": east, "west": -east}[self.side]
        return (1 + math.tanh(beyond_km / (2 * ISOGLOSS_WIDTH_KM))) / 2


SOUND_CHANGES = (
    # Flemish
    SoundChange("onset", "g", "h", "west", 3.85),
    SoundChange("onset", "h", "", "west", 3.90),
    SoundChange("vowel", "ij", "ie", "west", 3.45),
    SoundChange("vowel", "ie", "ieë", "west", 3.50),
    SoundChange("vowel", "ui", "uu", "west", 3.40),
    SoundChange("vowel", "i", "e", "west", 3.35),
    SoundChange("vowel", "e", "a", "west", 3.40),
    SoundChange("vowel", "a", "ao", "west", 3.40),
    SoundChange("vowel", "ou", "oe", "west", 3.05),
    SoundChange("vowel", "oe", "ou", "west", 3.05),
    SoundChange("vowel", "o", "u", "west", 2.80),
    SoundChange("vowel", "ee", "ij", "west", 2.75),
    SoundChange("onset", "sch", "sk", "west", 3.20),
    SoundChange("coda", "t", "'", "west", 3.40),
    SoundChange("coda", "r", "", "west", 2.80),
    # Brabantic, and what it has spread westwards
    SoundChange("vowel", "ee", "ieë", "east", 3.60),
    SoundChange("vowel", "aa", "oo", "east", 3.92),
    SoundChange("vowel", "oo", "oe", "east", 3.90),
    SoundChange("vowel", "oe", "uu", "east", 3.88),
    SoundChange("vowel", "ij", "aa", "east", 4.25),
    SoundChange("vowel", "ui", "oi", "east", 4.30),
    SoundChange("vowel", "e", "i", "east", 4.35),
    SoundChange("vowel", "i", "ie", "east", 4.30),
    SoundChange("vowel", "ie", "ee", "east", 4.30),
    SoundChange("coda", "t", "tj", "east", 3.90),
    SoundChange("coda", "s", "sj", "east", 4.30),
    # Unrounding in the south, devoicing and a vocalised l in the north
    SoundChange("vowel", "uu", "ie", "south", 50.90),
    SoundChange("vowel", "eu", "ee", "south", 50.98),
    SoundChange("onset", "v", "f", "north", 51.00),
    SoundChange("onset", "z", "s", "north", 51.00),
    SoundChange("coda", "l", "w", "north", 51.12),
    # Limburgish
    SoundChange("onset", "r", "rh", "east", 4.70),
    SoundChange("coda", "r", "rh", "east", 4.70),
    SoundChange("coda", "k", "ch", "east", 5.15),
)


def draw_place(towns: Towns, rng: np.random.Generator) -> tuple[str, Place]:
    """A place, and the town that it is near."""
    name, town = list(towns.items())[rng.integers(len(towns))]
    north, east = rng.normal(scale=TOWN_SPREAD_KM, size=2).tolist()
    lat, lon = town.lat + north / KM_PER_LAT, town.lon + east / KM_PER_LON
    return name, Place(round(lat, 5), round(lon, 5))


def pronounce(word: Syllable, place: Place, rng: np.random.Generator) -> Syllable:
    """Every change looks at the standard form, so a chain moves each sound one step."""
    changed: dict[str, str] = {
        change.part: change.after
        for change in SOUND_CHANGES
        if getattr(word, change.part) == change.before and rng.random() < change.probability(place)
    }
    return word._replace(**changed)
