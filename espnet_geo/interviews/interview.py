"""The result for one recording. Times are seconds on the audio's own clock."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from espnet_geo.data.utterance import group_by
from espnet_geo.decoding.word_times import Word
from espnet_geo.geo.places import CAUTION

WHOLE_RECORDING = "recording, as the speakers are unknown"


@dataclass
class Segment:
    start: float
    end: float
    speaker: str = ""  # empty if unknown
    channel: int | None = None
    text: str | None = None  # None until it is decoded
    words: list[Word] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return self.end - self.start


@dataclass(frozen=True)
class SpeakerPlace:
    speaker: str  # empty for the recording as a whole
    lat: float
    lon: float
    radius_km: float | None
    basis: str  # "given", or what it was pooled by
    seconds_heard: float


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

    def by_speaker(self) -> dict[str, list[Segment]]:
        return group_by(self.segments, lambda segment: segment.speaker)

    def as_json(self) -> dict[str, Any]:
        segments = [vars(s) | {"words": [w._asdict() for w in s.words]} for s in self.segments]
        audio = bytes(self.audio).decode(errors="replace")  # an old name may not be UTF-8
        own = {"audio": audio, "places": [*map(asdict, self.places)]}
        return {"caution": CAUTION} | vars(self) | own | {"segments": segments}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        places = [SpeakerPlace(**place) for place in stored["places"]]
        segments = [
            Segment(**segment | {"words": [Word(**word) for word in segment["words"]]})
            for segment in stored["segments"]
        ]
        audio, made_with = Path(stored["audio"]), stored["made_with"]
        return cls(stored["name"], audio, stored["seconds"], places, segments, made_with)
