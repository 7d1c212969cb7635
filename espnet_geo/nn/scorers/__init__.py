"""What the beam search scores tokens with."""

from typing import NamedTuple, Protocol

from torch import Tensor


class Scorer(Protocol):
    """Keeps a state for each hypothesis. Tensors are (utterances, hypotheses, ...)."""

    def follow(self, parents: Tensor, chosen: Tensor, tokens: Tensor) -> None:
        """Extend `parents` by `tokens`; `chosen` indexes the flattened candidates last scored."""

    def keep(self, rows: Tensor) -> None:
        """Drop all other utterances."""


class FullScorer(Scorer, Protocol):
    def step(self, tokens: Tensor) -> Tensor:
        """The last tokens to the log probability of every next one."""


class PartialScorer(Scorer, Protocol):
    def score(self, candidates: Tensor) -> Tensor:
        """The change in log probability for each candidate, which the full scorers pick."""


class Scorers(NamedTuple):
    """Each with its weight."""

    full: list[tuple[float, FullScorer]]
    partial: list[tuple[float, PartialScorer]]
    always_tries_end: bool = True  # or only when the full scorers pick it
