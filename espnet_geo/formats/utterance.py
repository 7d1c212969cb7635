"""The unit of every corpus: one speaker's stretch of a recording."""

import re
from dataclasses import dataclass, field

from espnet_geo.audio.opener import Source
from espnet_geo.errors import InputError
from espnet_geo.geo.places import Place

NO_REGION = "unlabelled"
SETS = ("train", "dev", "test")
SET_NAMES = {name: name for name in SETS} | {
    "training": "train", "valid": "dev", "val": "dev", "validation": "dev",
    "development": "dev", "eval": "test", "testing": "test",
}  # fmt: skip
SPEED_PREFIX = re.compile(r"^sp\d+(\.\d+)?-")

_TRACK_SUFFIX = re.compile(r"(-ch\d+|-joined\d+|-faster\d+|-untranscribed)+$")


@dataclass(slots=True)
class Utterance:
    id: str
    recording: str
    audio: Source | None  # None where a corpus has only features
    start: float = 0.0
    end: float | None = None  # None runs to the end of the recording
    text: str = ""
    speaker: str = ""
    place: Place | None = None
    region: str = NO_REGION
    place_name: str = ""
    subset: str = ""  # one of SETS, where the corpus has its own split
    features: str = ""  # the line of feats.scp
    channel: int | None = None  # from 1; None averages the channels
    interviewer: bool | None = None  # None where the corpus does not say
    origin: str = field(default="", compare=False)  # file and line, for messages

    @property
    def where(self) -> str:
        return f"{self.origin}: {self.id}" if self.id else self.origin

    @property
    def known_place(self) -> Place:
        if self.place is None:
            raise InputError(f"{self.where} has no place; add its latitude and longitude")
        return self.place

    @property
    def seconds(self) -> float:
        if self.end is None:
            raise InputError(f"{self.where} has no end time; pass it through `espnet-geo prepare`")
        return self.end - self.start

    @property
    def session(self) -> str:
        """The recording, also where a channel or one speaker's turns were taken from it."""
        return _TRACK_SUFFIX.sub("", self.recording)
