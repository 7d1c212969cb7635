"""A test set in the paper's groups, and each system's errors on it."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from espnet_geo.files import short_digest
from espnet_geo.formats.utterance import Utterance
from espnet_geo.geo.area import Area, support_of
from espnet_geo.scoring.alignment import align
from espnet_geo.scoring.word_errors import UNITS, References, WordErrors

# Which of a set's utterances belong to each group.
Groups = dict[str, np.ndarray]


def rate(errors: np.ndarray, units: np.ndarray) -> float | None:
    return WordErrors(int(units.sum()), int(errors.sum())).wer


class EvaluationSet:
    def __init__(
        self, utterances: Sequence[Utterance], references: References, train: Iterable[Utterance]
    ) -> None:
        self.utterances, self.references = utterances, references
        self.texts = [references.texts[utterance.id] for utterance in utterances]
        self.words = np.array([len(text.split()) for text in self.texts])
        self.letters = np.array([len(UNITS["CER"](text)) for text in self.texts])
        self.speakers = np.unique([u.speaker for u in utterances], return_inverse=True)[1]
        self.train = list({(u.place, u.region): u for u in train}.values())
        self._trained = {utterance.region for utterance in self.train}
        names = np.array([utterance.region for utterance in utterances])
        order = sorted(set(names.tolist()), key=lambda name: (name not in self._trained, name))
        self.regions: Groups = {name: names == name for name in order}

    @cached_property
    def support(self) -> Area:
        return support_of({utterance.known_place for utterance in self.train})

    @cached_property
    def groups(self) -> Groups:
        seen = np.array([utterance.region in self._trained for utterance in self.utterances])
        inside = self.support.holds([utterance.known_place for utterance in self.utterances])
        return {
            "All": np.ones(len(self.utterances), bool),
            "Seen": seen,
            "Unseen": ~seen,
            "Interpolation": inside,
            "Extrapolation": ~inside,
        }

    def by_speaker(self, counts: np.ndarray) -> np.ndarray:
        return np.bincount(self.speakers, counts).astype(int)

    def mean_of_regions(self, errors: np.ndarray, group: np.ndarray) -> float | None:
        """Each region counts alike, with those of its utterances that are in the group."""
        rates = [rate(errors[m & group], self.words[m & group]) for m in self.regions.values()]
        known = [value for value in rates if value is not None]
        return float(np.mean(known)) if known else None

    @property
    def fingerprint(self) -> str:
        """Equal for two sets with the same utterances, wherever their audio is stored."""
        lines = sorted(
            f"{u.id} {u.speaker} {u.seconds:.2f} {text}"
            for u, text in zip(self.utterances, self.texts, strict=True)
        )
        return short_digest("\n".join([self.references.normaliser, *lines]).encode())

    def score(self, hypotheses: Path) -> "Scored":
        return Scored(self, self.references.hypotheses(hypotheses))


class Scored:
    """One system's results, in the order of the set's utterances."""

    def __init__(self, test: EvaluationSet, hypotheses: Mapping[str, str]) -> None:
        self.texts = [hypotheses[utterance.id] for utterance in test.utterances]
        self._pairs = list(zip(test.texts, self.texts, strict=True))
        self.errors = np.array([WordErrors.between(*pair).errors for pair in self._pairs])

    @cached_property
    def letter_errors(self) -> np.ndarray:
        return np.array([WordErrors.between(*pair, "CER").errors for pair in self._pairs])

    @cached_property
    def steps(self) -> list[str]:
        return align([(ref.split(), hyp.split()) for ref, hyp in self._pairs])
