"""Error rates by the fewest edits."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rapidfuzz.distance import Levenshtein

from espnet_geo.corpus.provenance import read_provenance
from espnet_geo.errors import InputError, Problems
from espnet_geo.formats.kaldi import read_texts
from espnet_geo.normalisers import normaliser_for, normaliser_named, what_was_removed
from espnet_geo.text import HAN, UNSPACED

_MIXED_UNIT = re.compile(f"[{HAN}]|[^\\s{HAN}]+")
# A space beside an unspaced script stands for punctuation.
_CHARACTER = re.compile(f"\\S|(?<![{UNSPACED}]) (?![{UNSPACED}])")
# What each rate counts. The mixed error rate takes Han characters and other words.
UNITS: dict[str, Callable[[str], list[str]]] = {
    "WER": str.split,
    "CER": _CHARACTER.findall,
    "MER": _MIXED_UNIT.findall,
}


@dataclass(frozen=True)
class WordErrors:
    words: int
    errors: int

    @classmethod
    def between(cls, reference: str, hypothesis: str, rate: str = "WER") -> Self:
        ref, hyp = map(UNITS[rate], (reference, hypothesis))
        return cls(len(ref), Levenshtein.distance(ref, hyp))

    @classmethod
    def pooled(cls, counts: Iterable[Self]) -> Self:
        counts = list(counts)
        return cls(sum(count.words for count in counts), sum(count.errors for count in counts))

    @property
    def wer(self) -> float | None:
        """Percent. Without reference words there is no rate."""
        return 100 * self.errors / self.words if self.words else None


class References:
    """A reference file, normalised as its corpus was unless another normaliser is named."""

    def __init__(self, path: Path, normaliser: str | None = None) -> None:
        self.path = path
        texts, stored = read_texts(path), read_provenance(path.parent).normaliser
        self.normaliser = normaliser or stored or normaliser_for(list(texts.values()))
        self.texts = self.normalised(texts)
        try:
            what_was_removed(self.normaliser, [*texts.values()], [*self.texts.values()])
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    @property
    def telling_rate(self) -> str:
        """CER for a script that has no spaces between words, and otherwise WER."""
        text = "".join(self.texts.values())
        return "CER" if len(re.findall(f"[{UNSPACED}]", text)) > len(text) / 2 else "WER"

    def errors(self, hyps: Mapping[str, str], rate: str) -> WordErrors:
        """Pooled over these normalised hypotheses."""
        pairs = ((self.texts[key], hyp) for key, hyp in hyps.items())
        return WordErrors.pooled(WordErrors.between(*pair, rate) for pair in pairs)

    def normalised(self, texts: Mapping[str, str]) -> dict[str, str]:
        normalise = normaliser_named(self.normaliser)
        return {key: normalise(text) for key, text in texts.items()}

    def hypotheses(self, path: Path) -> dict[str, str]:
        """The file must hold the same ids, or the score would flatter."""
        texts, problems = read_texts(path), Problems()
        for key in sorted(self.texts.keys() - texts.keys()):
            problems.add(f"{path}: lacks {key}; decode it, or add a line with the id alone")
        for key in sorted(texts.keys() - self.texts.keys()):
            problems.add(f"{path}: {key} is not in {self.path}; score against the same set")
        problems.raise_if_any()
        return self.normalised(texts)
