"""The record, kept in a Kaldi directory, of how its corpus was read and what was left out."""

import json
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from espnet_geo.corpus.findings import UNTRANSCRIBED, Dropped
from espnet_geo.errors import Problems
from espnet_geo.files import read_json, write_text
from espnet_geo.formats.utterance import Utterance
from espnet_geo.grouping import group_by
from espnet_geo.normalisers import LETTERS, normaliser_named

PROVENANCE = "corpus.json"


@dataclass(frozen=True)
class Provenance:
    choices: dict[str, str] = field(default_factory=dict)
    dropped: dict[str, tuple[int, float]] = field(default_factory=dict)  # turns and seconds

    @classmethod
    def of(cls, choices: dict[str, str], dropped: Iterable[Dropped]) -> Self:
        totals = {
            reason: (sum(d.turns for d in items), round(sum(d.seconds for d in items), 3))
            for reason, items in group_by(dropped, lambda item: item.reason).items()
        }
        return cls(choices, totals)

    @property
    def normaliser(self) -> str | None:
        return self.choices.get("normaliser")

    def write(self, folder: Path) -> None:
        write_text(folder / PROVENANCE, json.dumps(asdict(self), indent=1, ensure_ascii=False))


def summary(utterances: Collection[Utterance], provenance: Provenance) -> str:
    hours = sum(utterance.seconds for utterance in utterances) / 3600
    speakers, places = {u.speaker for u in utterances}, {u.place for u in utterances if u.place}
    dropped = [
        f"{reason} ({count} {'files' if reason == UNTRANSCRIBED else 'turns'})"
        for reason, (count, _) in provenance.dropped.items()
    ]
    left_out = f"; left out: {', '.join(dropped)}" if dropped else ""
    sizes = f"{len(utterances)} utterances, {len(speakers)} speakers, {len(places)} places"
    return f"{hours:.2f} h, {sizes}{left_out}"


def read_provenance(folder: Path) -> Provenance:
    """Empty for a directory that someone else made."""
    stored = read_json(folder / PROVENANCE) if (folder / PROVENANCE).exists() else {}
    provenance = Provenance(dict(stored.get("choices", {})), dict(stored.get("dropped", {})))
    problems = Problems()
    with problems.at(folder / PROVENANCE):
        normaliser_named(provenance.normaliser or LETTERS)
    problems.raise_if_any()
    return provenance
