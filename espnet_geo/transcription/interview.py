"""The result for one recording. Times are seconds on the audio's own clock."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from espnet_geo.formats.annotation import Segment, Word
from espnet_geo.formats.tiers import ALIGNED
from espnet_geo.geo import gazetteer
from espnet_geo.geo.places import CAUTION, OK, Place

LOCATED = "located"  # the task of `locate`
WHOLE_RECORDING = "recording, as no speakers were told apart"


@dataclass(frozen=True)
class SpeakerPlace:
    speaker: str  # empty for the recording as a whole
    lat: float | None  # None for speech that is unfamiliar
    lon: float | None
    radius_km: float | None
    basis: str  # "given", or what it was pooled by
    seconds_heard: float
    near: str = ""  # the nearest town
    status: str = OK

    @property
    def place(self) -> Place | None:
        return None if self.lat is None or self.lon is None else Place(self.lat, self.lon)

    def with_town(self) -> Self:
        return replace(self, near=self.near or (gazetteer.near(self.place) if self.place else ""))


def _segment_as_json(segment: Segment) -> dict[str, Any]:
    stored = {name: getattr(segment, name) for name in ("start", "end", "speaker", "channel")}
    text = None if segment.is_pending else segment.text
    words = [word._asdict() for word in segment.words]
    return stored | {"text": text, "doubt": segment.doubt, "words": words}


def _segment_from_json(stored: dict[str, Any]) -> Segment:
    segment = Segment(**stored, is_pending=stored["text"] is None)
    segment.text, segment.words = stored["text"] or "", [Word(**word) for word in stored["words"]]
    return segment


@dataclass
class Interview:
    name: str  # of its outputs, without their suffix
    audio: Path
    seconds: float
    places: list[SpeakerPlace]
    segments: list[Segment]  # in order of time
    made_with: dict[str, Any]
    language: str | None = None  # of a multilingual model

    @property
    def text(self) -> str:
        return " ".join(segment.text for segment in self.segments if segment.text)

    @property
    def is_aligned(self) -> bool:
        """Its text is a person's, and only the times are a model's."""
        return self.made_with.get("task") == ALIGNED

    @property
    def is_only_located(self) -> bool:
        return self.made_with.get("task") == LOCATED

    def renamed(self, names: Mapping[str, str]) -> Self:
        """Of two speakers who get one name, the place of the one who was heard longer is kept."""
        places = {}
        for place in sorted(self.places, key=lambda place: place.seconds_heard):
            name = names.get(place.speaker, place.speaker)
            places[name] = replace(place, speaker=name)
        segments = [replace(s, speaker=names.get(s.speaker, s.speaker)) for s in self.segments]
        return replace(self, segments=segments, places=[places[name] for name in sorted(places)])

    def as_json(self) -> dict[str, Any]:
        segments = [_segment_as_json(segment) for segment in self.segments]
        audio = bytes(self.audio).decode(errors="replace")  # an old name may not be UTF-8
        own = {"audio": audio, "places": [*map(asdict, self.places)]}
        return {"caution": CAUTION} | vars(self) | own | {"segments": segments}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        places = [SpeakerPlace(**place).with_town() for place in stored["places"]]
        segments = [_segment_from_json(segment) for segment in stored["segments"]]
        audio, made_with = Path(stored["audio"]), stored["made_with"]
        language = stored.get("language")
        return cls(stored["name"], audio, stored["seconds"], places, segments, made_with, language)
