"""Estimating an n-gram with interpolated, modified Kneser-Ney smoothing (Chen and Goodman 1998)."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from espnet_geo.language_models.arpa import END, START, UNKNOWN, Arpa, Level

# For counts of 0, 1, 2 and more, where the text is too short or too regular to estimate them.
USUAL_DISCOUNTS = np.array([0, 0.5, 1, 1.5])
_START_ID, _NEVER = 1, -99.0


class _Counts(NamedTuple):
    keys: np.ndarray  # as in a Level
    counts: np.ndarray
    suffixes: np.ndarray  # the row in the level below, without the first word
    is_initial: np.ndarray  # it starts a sentence


def _counted(text: np.ndarray, words: int, order: int) -> Iterator[_Counts]:
    positions, is_start = np.arange(len(text)), text == _START_ID
    depths = positions - np.maximum.accumulate(positions * is_start)  # of words before each
    unigrams, rows = np.arange(words), text
    counts = np.bincount(text[~is_start], minlength=words)
    yield _Counts(unigrams, counts, unigrams * 0, unigrams < 0)
    for before in range(1, order):
        ends = positions[depths >= before]
        found = np.unique_all(rows[ends - 1] * words + text[ends])
        firsts = ends[found.indices]
        yield _Counts(found.values, found.counts, rows[firsts], depths[firsts] == before)
        rows = np.zeros_like(text)
        rows[ends] = found.inverse_indices


def _discounts(counts: np.ndarray) -> np.ndarray:
    of_counts = np.bincount(counts.clip(max=5), minlength=6)
    if not of_counts[1:4].all():
        return USUAL_DISCOUNTS
    own, share = np.arange(1, 4), of_counts[1] / (of_counts[1] + 2 * of_counts[2])
    found = np.append(0, own - (own + 1) * share * of_counts[2:5] / of_counts[1:4])
    return found if (found[1:] > 0).all() else USUAL_DISCOUNTS


def estimate(sentences: Iterable[Sequence[str]], order: int) -> Arpa:
    ids, text = {UNKNOWN: 0, START: _START_ID, END: 2}, array("q")
    for sentence in sentences:
        text.extend(ids.setdefault(word, len(ids)) for word in (START, *sentence, END))
    counted, levels = list(_counted(np.array(text), len(ids), order)), list[Level]()
    probs = np.array([1 / (len(ids) - 1)])
    for own, longer in zip(counted, [*counted[1:], None], strict=True):
        counts, contexts = own.counts, own.keys // len(ids)
        if longer:  # a shorter n-gram counts once for each word that it has followed
            followed = np.bincount(longer.suffixes, minlength=len(counts))
            counts = np.where(own.is_initial, counts, followed)
        discounts = _discounts(counts)[counts.clip(max=3)]
        totals, freed = (np.bincount(contexts, x, len(probs)) for x in (counts, discounts))
        backoffs = np.divide(freed, totals, out=np.ones(len(totals)), where=totals > 0)
        probs = (counts - discounts) / totals[contexts] + backoffs[contexts] * probs[own.suffixes]
        if levels:
            levels[-1].backoffs[:] = np.log10(backoffs)
        levels.append(Level(own.keys, np.log10(probs), np.zeros(len(probs))))
    levels[0].log_probs[_START_ID] = _NEVER
    return Arpa(list(ids), levels)
