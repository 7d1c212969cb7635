"""What FoLiA, ELAN and Praat files have in common: tiers of timed text."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from espnet_geo.data.readers.media import Link
from espnet_geo.geo.places import Place

MAX_TRANSCRIPT_BYTES = 200_000_000


class Turn(NamedTuple):
    start: float
    end: float | None
    text: str
    line: int


@dataclass(eq=False)
class Tier:
    name: str
    turns: list[Turn] = field(default_factory=list)
    participant: str = ""
    kind: str = ""  # ELAN's linguistic type
    parent: str = ""
    interviewer: bool | None = None
    channel: int | None = None
    faults: list[str] = field(default_factory=list)  # they matter only if the tier is used


@dataclass
class Transcript:
    path: Path
    recording: str
    tiers: list[Tier]
    links: list[Link] = field(default_factory=list)
    place: Place | None = None
    place_name: str = ""
    region: str = ""
    layer: str = ""  # FoLiA's text class
    drafts: set[str] = field(default_factory=set)  # digests of the texts that a model wrote in it
    is_output: bool = False  # of `transcribe`, whether its drafts are known or not
