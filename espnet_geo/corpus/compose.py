"""Which utterances of two varieties to join into speech that switches."""

import numpy as np

from espnet_geo.errors import InputError

# Where fewer pairs than this fit the model, those that do are no fair sample.
LEAST_FITTING = 0.25


def evenly(choices: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """In random order, with none drawn again before all have been."""
    rounds = [rng.permutation(choices) for _ in range(count // choices + 1)]
    return np.concatenate(rounds)[:count]


def draw_pairs(
    seconds: np.ndarray, first: int, count: int, max_seconds: float, rng: np.random.Generator
) -> np.ndarray:
    """(count, 2) indices in the order spoken: one of the `first` utterances, one of the rest."""
    tried = int(count / LEAST_FITTING)
    pairs = np.stack([evenly(first, tried, rng), first + evenly(len(seconds) - first, tried, rng)])
    fitting = pairs.T[seconds[pairs].sum(axis=0) <= max_seconds]
    if len(fitting) < count:
        raise InputError(
            f"most pairs of utterances would last over the model's {max_seconds:g} s; "
            "lower join_seconds, or cut the second corpus shorter"
        )
    return np.asarray(rng.permuted(fitting[:count], axis=1))
