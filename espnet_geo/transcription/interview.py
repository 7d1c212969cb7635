"""The result for one recording. Times are seconds on the audio's own clock."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from espnet_geo.formats.annotation import Segment, Word
from espnet_geo.geo.places import CAUTION

WHOLE_RECORDING = "recording, as the speakers are unknown"


@dataclass(frozen=True)
class SpeakerPlace:
    speaker: str  # empty for the recording as a whole
    lat: float
    lon: float
    radius_km: float | None
    basis: str  # "given", or what it was pooled by
    seconds_heard: float


def _segment_as_json(segment: Segment) -> dict[str, Any]:
    stored = {name: getattr(segment, name) for name in ("start", "end", "speaker", "channel")}
    text = None if segment.is_pending else segment.text
    return stored | {"text": text, "words": [word._asdict() for word in segment.words]}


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

    @property
    def text(self) -> str:
        return " ".join(segment.text for segment in self.segments if segment.text)

    def as_json(self) -> dict[str, Any]:
        segments = [_segment_as_json(segment) for segment in self.segments]
        audio = bytes(self.audio).decode(errors="replace")  # an old name may not be UTF-8
        own = {"audio": audio, "places": [*map(asdict, self.places)]}
        return {"caution": CAUTION} | vars(self) | own | {"segments": segments}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        places = [SpeakerPlace(**place) for place in stored["places"]]
        segments = [_segment_from_json(segment) for segment in stored["segments"]]
        audio, made_with = Path(stored["audio"]), stored["made_with"]
        return cls(stored["name"], audio, stored["seconds"], places, segments, made_with)
