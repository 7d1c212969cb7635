"""How to transcribe. Each field is a flag of `espnet-geo transcribe`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from espnet_geo.errors import InputError, refuse_unknown

FORMATS = {"eaf": ".eaf", "textgrid": ".TextGrid", "srt": ".srt", "json": ".json"}
LEAST_CAP_SECONDS = 2
MOST_SPEAKERS = 16


@dataclass(frozen=True)
class TranscribeOptions:
    format: Sequence[str] = tuple(FORMATS)
    turns: Path | None = None  # a file or folder; by default they lie with the audio
    ignore_turns: bool = False
    tiers: Sequence[str] | None = None
    channel: int | None = None
    channels: bool = False  # each is a speaker
    interviewers: Sequence[str] | None = None
    pool: str = "speaker"
    place: Sequence[float | str] | None = None  # a latitude and a longitude, or a town
    max_seconds: float | None = None  # of a segment
    boundary: Path | None = None
    num_speakers: int | None = None  # by default estimated
    rename: Mapping[str, str] = field(default_factory=dict)
    speakers: Path | None = None  # a table of names and roles

    def __post_init__(self) -> None:
        for name in ("format", "tiers", "interviewers"):
            if isinstance(value := getattr(self, name), str):
                object.__setattr__(self, name, [value])
        for name in ("turns", "boundary", "speakers"):
            if value := getattr(self, name):
                object.__setattr__(self, name, Path(value).absolute())
        refuse_unknown("format", self.format, FORMATS)
        refuse_unknown("pool", [self.pool], ("speaker", "recording"))
        object.__setattr__(self, "rename", dict(self.rename))
        if self.num_speakers is not None and self.num_speakers not in range(1, MOST_SPEAKERS + 1):
            raise InputError(f"num_speakers is {self.num_speakers}; give 1 to {MOST_SPEAKERS}")
        if self.channels and self.channel:
            raise InputError("give either channel or channels")
        if (self.turns or self.tiers) and not self.reads_turns:
            raise InputError("turns and tiers are not read with channels or ignore_turns")
        if self.max_seconds is not None and not self.max_seconds >= LEAST_CAP_SECONDS:
            raise InputError(f"max_seconds is {self.max_seconds}; give {LEAST_CAP_SECONDS} or more")

    @property
    def reads_turns(self) -> bool:
        return not (self.channels or self.ignore_turns)
