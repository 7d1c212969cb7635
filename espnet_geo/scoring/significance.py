"""How far a difference in error rate can be trusted."""

import math
import re
from collections.abc import Iterable, Iterator
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

RESAMPLES = 2000
CONFIDENCE = 0.95
BOUNDARY_WORDS = 2  # as in sc_stats
# With fewer, resampling gives far too narrow an interval, and z is far from normal.
LEAST_SPEAKERS, LEAST_SEGMENTS = 5, 50
POWER = 0.8


def bootstrap_interval(errors: np.ndarray, words: np.ndarray) -> tuple[float, float] | None:
    """Of the error rate in percent, from counts by speaker. Too few give none.

    For a paired difference, give the differences of two systems' errors.
    """
    if len(words) < LEAST_SPEAKERS or not words.sum():
        return None
    rng, rates = np.random.default_rng(0), []
    for _ in range(RESAMPLES):
        drawn = rng.integers(len(words), size=len(words))
        rates.append(100 * errors[drawn].sum() / max(1, words[drawn].sum()))
    low, high = np.quantile(rates, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]).tolist()
    return low, high


class Difference(NamedTuple):
    """Of two error rates, in points."""

    points: float
    interval: tuple[float, float]
    p: float
    speaker_variance: float  # that of `points` from the choice of test speakers

    @property
    def is_significant(self) -> bool:
        return self.p < 1 - CONFIDENCE

    def times_the_speakers(self, points: float) -> float:
        """How much larger a test set would show a true difference of `points`, with POWER."""
        z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2) + NormalDist().inv_cdf(POWER)
        return self.speaker_variance * (z / points) ** 2


def crossed_test(more_errors: np.ndarray, words: np.ndarray) -> Difference | None:
    """A t test in which both seeds and speakers are random, with Satterthwaite's freedom.

    `more_errors` is (seeds, speakers): one system's errors less the other's. With one seed it is
    the paired test over speakers.
    """
    from scipy import stats  # slow to import

    seeds, speakers = more_errors.shape
    if speakers < LEAST_SPEAKERS or not words.sum():
        return None
    rate = more_errors.sum() / (seeds * words.sum())
    # Linearised, so that the pooled rate varies as the mean of these does.
    cells = 100 * (more_errors - rate * words) / words.mean()
    by_seed, by_speaker = cells.mean(axis=1), cells.mean(axis=0)
    variance = speaker_variance = float(by_speaker.var(ddof=1) / speakers)
    freedom = speakers - 1.0
    if seeds > 1:
        # The speakers' means already hold the noise of each cell, so the seeds' is taken without.
        cell_freedom = (seeds - 1) * (speakers - 1)
        noise = ((cells - by_seed[:, None] - by_speaker) ** 2).sum() / cell_freedom / cells.size
        seed_variance = by_seed.var(ddof=1) / seeds
        if seed_variance > noise:
            variance += seed_variance - noise
            terms = speaker_variance**2 / (speakers - 1) + seed_variance**2 / (seeds - 1)
            freedom = max(seeds - 1, variance**2 / (terms + noise**2 / cell_freedom))
    points, error = float(100 * rate), math.sqrt(variance)
    if not error:
        return Difference(points, (points, points), float(not points), 0.0)
    reach = float(error * stats.t.ppf((1 + CONFIDENCE) / 2, freedom))
    p = float(2 * stats.t.sf(abs(points) / error, freedom))
    return Difference(points, (points - reach, points + reach), p, speaker_variance)


class MatchedPairs(NamedTuple):
    segments: int
    z: float  # below 0 when the first system makes fewer errors

    @property
    def p(self) -> float | None:
        is_normal = self.segments >= LEAST_SEGMENTS
        return math.erfc(abs(self.z) / math.sqrt(2)) if is_normal else None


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
