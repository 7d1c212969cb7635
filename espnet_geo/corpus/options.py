"""How to read a corpus. Each field is a flag of `prepare` and `run`."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class CorpusOptions:
    places: Path | None = None
    speakers: Path | None = None
    audio_dir: Path | None = None
    include: str | None = None
    tiers: list[str] | None = None
    layer: str | None = None
    channel: int | None = None
    interviewers: list[str] | None = None
    keep_interviewers: bool = False
    normaliser: str | None = None
    skip_faulty: bool = False
