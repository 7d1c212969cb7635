"""Word error rates."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rapidfuzz.distance import Levenshtein

from espnet_geo.data.kaldi import read_texts
from espnet_geo.data.provenance import read_provenance
from espnet_geo.data.text import NORMALISERS
from espnet_geo.errors import Problems


@dataclass(frozen=True)
class WordErrors:
    words: int
    errors: int

    @classmethod
    def between(cls, reference: str, hypothesis: str) -> Self:
        words = reference.split()
        return cls(len(words), Levenshtein.distance(words, hypothesis.split()))

    @classmethod
    def pooled(cls, counts: Iterable[Self]) -> Self:
        counts = list(counts)
        return cls(sum(count.words for count in counts), sum(count.errors for count in counts))

    @property
    def wer(self) -> float | None:
        """Percent. Without reference words there is no rate."""
        return 100 * self.errors / self.words if self.words else None


def score_files(
    reference: Path, hypothesis: Path, normaliser: str | None = None
) -> dict[str, WordErrors]:
    """Errors by utterance. Both files must hold the same ids, or the score would flatter."""
    references, hypotheses = read_texts(reference), read_texts(hypothesis)
    problems = Problems()
    for key in sorted(references.keys() - hypotheses.keys()):
        problems.add(f"{hypothesis}: lacks {key}; decode it, or add a line with the id alone")
    for key in sorted(hypotheses.keys() - references.keys()):
        problems.add(f"{hypothesis}: {key} is not in {reference}; score against the same set")
    problems.raise_if_any()
    normalise = NORMALISERS[normaliser or read_provenance(reference.parent).normaliser]
    return {
        key: WordErrors.between(normalise(text), normalise(hypotheses[key]))
        for key, text in references.items()
    }
