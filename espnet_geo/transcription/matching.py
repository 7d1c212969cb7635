"""Roughly where a transcript's words were said, by matching it with what a model heard."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from espnet_geo.formats.annotation import Word
from espnet_geo.text import name_key

PHRASE_WORDS = 3
ANCHOR_LETTERS = 8  # that both texts have in a row
# Words between two anchors are taken as said there if they resemble what was heard, or if they are
# few and fit the speech. Unrelated text has a similarity of about 0.25.
LEAST_SIMILARITY, FEW_LETTERS, LETTERS_A_SECOND, SPARE_SECONDS = 0.38, 120, (4, 25), 1.0
EDGE_WORDS, EDGE_SIMILARITY, EDGE_LENGTH_RATIOS = 5, 0.55, (0.75, 1, 1.25, 1.5)
LEAST_RUN_WORDS = 4


class Match(NamedTuple):
    word: int  # its number in the transcript
    start: float
    end: float
    is_anchor: bool


def _key(word: str) -> str:
    return "".join(filter(str.isalnum, name_key(word))) or "?"


def _shared_phrases(ref: Sequence[str], hyp: Sequence[str]) -> list[tuple[int, int]]:
    """Where the phrases start that each text has once: as many as keep their order."""

    def unique(words: Sequence[str]) -> dict[tuple[str, ...], int]:
        phrases = [tuple(words[n : n + PHRASE_WORDS]) for n in range(len(words) - PHRASE_WORDS + 1)]
        counts = Counter(phrases)
        return {phrase: n for n, phrase in enumerate(phrases) if counts[phrase] == 1}

    in_hyp = unique(hyp)
    pairs = [(n, in_hyp[phrase]) for phrase, n in unique(ref).items() if phrase in in_hyp]
    ends, previous = list[int](), list[int]()  # a longest increasing subsequence
    for number, (_, position) in enumerate(pairs):
        length = bisect_left(ends, position, key=lambda own: pairs[own][1])
        previous.append(ends[length - 1] if length else -1)
        ends[length : length + 1] = [number]
    chain, number = [], ends[-1] if ends else -1
    while number >= 0:
        chain.append(pairs[number])
        number = previous[number]
    return chain[::-1]


class _Text:
    def __init__(self, words: Sequence[str]) -> None:
        self.keys = list(map(_key, words))
        self.letters = "".join(f"{key} " for key in self.keys)
        self.starts = np.cumsum([0, *(len(key) + 1 for key in self.keys)])  # and the end


class _Matcher:
    """Positions are those of letters, with a space after each word."""

    def __init__(
        self, words: Sequence[str], heard: Sequence[Word], speech: Callable[[float, float], float]
    ) -> None:
        self._ref, self._hyp = _Text(words), _Text([word.text for word in heard])
        self._speech = speech
        self._edges = np.stack([self._hyp.starts[:-1], self._hyp.starts[1:] - 1.0], axis=1).ravel()
        self._times = np.array([time for word in heard for time in (word.start, word.end)])
        # For each position in the transcript: that in what was heard, and the letters that agree.
        self._positions = np.full(len(self._ref.letters) + 1, float(len(self._hyp.letters)))
        self._agreeing = np.zeros(len(self._ref.letters), int)
        ends = len(words), len(heard)
        for first, last in pairwise(
            [(0, 0), *_shared_phrases(self._ref.keys, self._hyp.keys), ends]
        ):
            self._align(
                *self._ref.starts[[first[0], last[0]]], *self._hyp.starts[[first[1], last[1]]]
            )

    def _align(self, start: int, end: int, hyp_start: int, hyp_end: int) -> None:
        texts = self._ref.letters[start:end], self._hyp.letters[hyp_start:hyp_end]
        for kind, first, last, hyp_first, hyp_last in Levenshtein.opcodes(*texts).as_list():
            own = slice(start + first, start + last)
            steps = np.linspace(hyp_first, hyp_last, last - first, endpoint=False)
            self._positions[own], self._agreeing[own] = hyp_start + steps, kind == "equal"

    def _anchors(self) -> list[int]:
        goes_on = self._agreeing * (np.diff(self._positions, prepend=-1)[:-1] == 1)
        blocks = np.cumsum(~(goes_on & np.roll(self._agreeing, 1)).astype(bool))
        is_long = (np.bincount(blocks)[blocks] >= ANCHOR_LETTERS) & self._agreeing.astype(bool)
        spans = enumerate(pairwise(self._ref.starts))
        return [
            n for n, (first, last) in spans if len({*blocks[first:last]}) == 1 and is_long[first]
        ]

    def _time(self, position: float) -> float:
        return float(np.interp(position, self._edges, self._times))

    def _match(self, word: int, is_anchor: bool = False) -> Match:
        first, last = self._ref.starts[word], self._ref.starts[word + 1] - 1
        start, end = map(self._time, self._positions[[first, last]])
        return Match(word, start, end, is_anchor)

    def _edge(self, words: range, first: int, last: int, is_start: bool) -> list[Match]:
        """The words at one end of a gap that resemble what was heard from `first` to `last`."""
        for count in range(min(EDGE_WORDS, len(words)), 0, -1):
            own = words[:count] if is_start else words[-count:]
            starts = self._ref.starts[own[0] : own[-1] + 2]
            ref, options = self._ref.letters[starts[0] : starts[-1]], []
            for ratio in EDGE_LENGTH_RATIOS:
                size = min(last - first, round(ratio * len(ref)))
                start = first if is_start else last - size
                heard = self._hyp.letters[start : start + size]
                options.append((Levenshtein.normalized_similarity(ref, heard), start, start + size))
            similarity, *span = max(options)
            if similarity >= EDGE_SIMILARITY:
                edges = pairwise(np.interp(starts, starts[[0, -1]], span))
                return [
                    Match(word, self._time(start), self._time(max(start, end - 1)), False)
                    for word, (start, end) in zip(own, edges, strict=True)
                ]
        return []

    def _gap(self, before: int, after: int, span: tuple[float, float]) -> Iterator[Match | None]:
        """The words between two anchors. None stands where the texts part."""
        words, (start, end) = range(before + 1, after), self._ref.starts[[before + 1, after]]
        first = int(self._positions[start - 1]) + 1 if before >= 0 else 0
        last = int(self._positions[end])
        ref, hyp = self._ref.letters[start:end], self._hyp.letters[first:last]
        begins = self._time(first - 1) if before >= 0 else span[0]
        ends = self._time(last) if after < len(self._ref.keys) else span[1]
        seconds, (slowest, fastest) = self._speech(begins, ends), LETTERS_A_SECOND
        fits = slowest * (seconds - SPARE_SECONDS) <= len(ref) <= fastest * (seconds + 0.3)
        if hyp and Levenshtein.normalized_similarity(ref, hyp) >= LEAST_SIMILARITY:
            yield from map(self._match, words)
        elif fits and len(ref) <= FEW_LETTERS:
            times = np.interp(
                self._ref.starts[before + 1 : after + 1], [start, end], [begins, ends]
            )
            yield from (
                Match(n, *own, False) for n, own in zip(words, pairwise(times), strict=True)
            )
        else:
            opening = self._edge(words, first, last, is_start=True)
            closing = self._edge(words[len(opening) :], first, last, is_start=False)
            overlaps = opening and closing and closing[0].start < opening[-1].end
            yield from (*opening, None, *(() if overlaps else closing))

    def matches(self, span: tuple[float, float]) -> Iterator[Match | None]:
        for before, after in pairwise([-1, *self._anchors(), len(self._ref.keys)]):
            yield from self._gap(before, after, span)
            if after < len(self._ref.keys):
                yield self._match(after, is_anchor=True)


def matched_runs(
    words: Sequence[str], heard: Sequence[Word], speech: Sequence[tuple[float, float]]
) -> list[list[Match]]:
    """Runs of words with no untranscribed speech among them. `speech` has the VAD's spans."""
    if not (words and heard):
        return []
    edges = np.ravel(speech)
    totals = np.cumsum([0, *(np.diff(edges) * (np.arange(len(edges) - 1) % 2 == 0))])

    def seconds_of_speech(start: float, end: float) -> float:
        return float(np.diff(np.interp([start, end], edges, totals))[0])

    matches = _Matcher(words, heard, seconds_of_speech).matches((edges[0], edges[-1]))
    runs = [list(filter(None, run)) for is_run, run in groupby(matches, bool) if is_run]
    # Long unrelated texts share a few words by chance.
    return [run for run in runs if len(run) >= min(LEAST_RUN_WORDS, len(words))]
