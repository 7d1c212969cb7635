"""Which words are recognised worse under some change to the model."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from espnet_geo.scoring.alignment import align, aligned_words


@dataclass
class WordChange:
    said: int = 0
    more_errors: int = 0  # below 0 where the change helps
    becomes: Counter[str] = field(default_factory=Counter)  # where it was right before


def _heard_as(references: Sequence[str], hypotheses: Sequence[str]) -> Iterator[tuple[str, str]]:
    pairs = [(a.split(), b.split()) for a, b in zip(references, hypotheses, strict=True)]
    for pair, steps in zip(pairs, align(pairs), strict=True):
        yield from ((said, heard) for _, said, heard in aligned_words(*pair, steps) if said)


def word_changes(
    references: Sequence[str], before: Sequence[str], after: Sequence[str]
) -> dict[str, WordChange]:
    """By reference word, those with the most new errors first."""
    changes = defaultdict[str, WordChange](WordChange)
    heard = zip(_heard_as(references, before), _heard_as(references, after), strict=True)
    for (word, was), (_, now) in heard:
        change = changes[word]
        change.said += 1
        change.more_errors += (now != word) - (was != word)
        if was == word != now:
            change.becomes[now] += 1
    return dict(sorted(changes.items(), key=lambda item: (-item[1].more_errors, item[0])))
