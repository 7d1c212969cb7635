"""How far a difference in error rate can be trusted."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

RESAMPLES = 2000
CONFIDENCE = 0.95
BOUNDARY_WORDS = 2  # as in sc_stats


def bootstrap_interval(errors: np.ndarray, words: np.ndarray) -> tuple[float, float] | None:
    """Of the error rate in percent, from counts by speaker. One speaker gives none.

    For a paired difference, give the differences of two systems' errors.
    """
    if len(words) < 2 or not words.sum():
        return None
    rng, rates = np.random.default_rng(0), []
    for _ in range(RESAMPLES):
        drawn = rng.integers(len(words), size=len(words))
        rates.append(100 * errors[drawn].sum() / max(1, words[drawn].sum()))
    low, high = np.quantile(rates, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]).tolist()
    return low, high


class MatchedPairs(NamedTuple):
    segments: int
    z: float  # below 0 when the first system makes fewer errors

    @property
    def p(self) -> float:
        return math.erfc(abs(self.z) / math.sqrt(2))


def matched_pairs(alignments: Iterable[tuple[str, str]]) -> MatchedPairs:
    """NIST's matched-pair sentence-segment word error test, on two systems' steps an utterance."""
    differences = np.array([d for pair in alignments for d in _segment_differences(*pair)])
    if len(differences) < 2 or not (spread := differences.std(ddof=1)):
        return MatchedPairs(len(differences), 0.0)
    error_of_mean = spread / math.sqrt(len(differences))
    return MatchedPairs(len(differences), float(differences.mean() / error_of_mean))


def _segment_differences(first: str, second: str) -> Iterator[int]:
    """A segment holds errors, and ends once both systems have two words in a row right."""
    difference, right, is_open = 0, 0, False
    # Each reference word with the insertions before it, and then those at the end.
    by_word = (re.findall("I*[CSD$]", steps + "$") for steps in (first, second))
    for one, other in zip(*by_word, strict=True):
        if len(one) > 1 or len(other) > 1:
            difference, right, is_open = difference + len(one) - len(other), 0, True
        if one[-1] == other[-1] == "C":
            right += 1
        elif one[-1] != "$":
            difference += (one[-1] != "C") - (other[-1] != "C")
            right, is_open = 0, True
        if is_open and (right == BOUNDARY_WORDS or one[-1] == "$"):
            yield difference
            difference, is_open = 0, False
