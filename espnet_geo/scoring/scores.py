"""What a run keeps of its results, for comparison with other runs and seeds."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from espnet_geo.errors import InputError
from espnet_geo.files import read_json, write_text
from espnet_geo.grouping import flattened

SCORES = "scores.json"


@dataclass(frozen=True)
class Scores:
    """What a run keeps for later comparison. Counts are by speaker."""

    test_set: str  # its fingerprint
    note: str
    settings: dict[str, Any]
    words: list[int]
    errors: dict[str, list[int]]  # by system
    controls: list[str] = field(default_factory=list)  # the systems that use no place
    contenders: dict[str, float] = field(default_factory=dict)  # those that predict it: dev's WER
    pooled: list[str] = field(default_factory=list)  # those that hear more of the speaker

    @property
    def setup(self) -> str:
        """Equal for runs that differ in their seed alone."""
        settings = flattened(self.settings).items()
        kept = {key: value for key, value in settings if not key.endswith(".seed")}
        return json.dumps([self.note, kept], sort_keys=True)

    def write(self, results: Path) -> None:
        write_text(results / SCORES, json.dumps(asdict(self), ensure_ascii=False))

    @classmethod
    def read(cls, exp: Path) -> Self:
        if not (path := exp / "results" / SCORES).is_file():
            raise InputError(f"{exp}: has no results/{SCORES}; give an exp/NAME that was scored")
        try:
            return cls(**read_json(path))
        except TypeError as error:
            raise InputError(f"{path}: is damaged; delete it, and score that run again") from error
