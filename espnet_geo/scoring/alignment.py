"""Word alignments as sclite makes them, ties included. kaldialign breaks ties otherwise."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched, count

import numpy as np

SUBSTITUTION_COST, GAP_COST = 4, 3
BATCH = 128

Words = Sequence[str]


def align(pairs: Sequence[tuple[Words, Words]]) -> list[str]:
    """For each pair, one letter a step: Correct, Substituted, Deleted, Inserted."""
    steps = [""] * len(pairs)
    by_size = sorted(range(len(pairs)), key=lambda index: max(map(len, pairs[index])))
    for batch in batched(by_size, BATCH):
        for index, path in zip(batch, _align_batch([pairs[i] for i in batch]), strict=True):
            steps[index] = path
    return steps


def _align_batch(pairs: Sequence[tuple[Words, Words]]) -> list[str]:
    numbers = defaultdict[str, int](count().__next__)
    lengths = np.array([[len(words) for words in pair] for pair in pairs]).T
    references, hypotheses = (np.full((len(pairs), n + 1), -1) for n in lengths.max(axis=1))
    for row, (reference, hypothesis) in enumerate(pairs):
        references[row, 1 : len(reference) + 1] = [numbers[word] for word in reference]
        hypotheses[row, 1 : len(hypothesis) + 1] = [numbers[word] for word in hypothesis]

    # (reference words, pairs, hypothesis words): the last step of the cheapest path to each cell.
    last = np.full((references.shape[1], *hypotheses.shape), ord("I"), np.uint8)
    last[0, :, 0] = 0
    insertions = GAP_COST * np.arange(hypotheses.shape[1])
    costs = np.tile(insertions, (len(pairs), 1))
    for i in range(1, len(last)):
        differs = references[:, i, None] != hypotheses[:, 1:]
        paired = costs[:, :-1] + SUBSTITUTION_COST * differs
        costs += GAP_COST
        np.minimum(costs[:, 1:], paired, out=costs[:, 1:])
        costs = np.minimum.accumulate(costs - insertions, axis=1) + insertions
        gap = np.where(costs[:, 1:] == costs[:, :-1] + GAP_COST, ord("I"), ord("D"))
        last[i, :, 0] = ord("D")
        pairing = np.where(differs, ord("S"), ord("C"))
        last[i, :, 1:] = np.where(costs[:, 1:] == paired, pairing, gap)

    (rows, columns), backwards = lengths, [np.zeros(len(pairs), np.uint8)]
    while (step := last[rows, np.arange(len(pairs)), columns]).any():
        backwards.append(step)
        rows, columns = rows - np.isin(step, list(b"CSD")), columns - np.isin(step, list(b"CSI"))
    return [path.tobytes().strip(b"\0").decode() for path in np.stack(backwards[::-1], axis=1)]


def aligned_words(
    reference: Words, hypothesis: Words, steps: str
) -> Iterator[tuple[str, str, str]]:
    """Each step with its two words. The one that is absent is empty."""
    ref, hyp = iter(reference), iter(hypothesis)
    for step in steps:
        yield step, "" if step == "I" else next(ref), "" if step == "D" else next(hyp)
