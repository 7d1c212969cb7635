"""CTC prefix scores (Watanabe et al. 2017) with no loop over frames.

Scoring a candidate needs only its parent's forward variables, and is a dot product over frames.
The variables themselves are worked out for the few candidates that enter the beam; their
recursion is linear, so it is a cumulative sum. float64 gives the probabilities enough range.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn.functional import pad

from espnet_geo.nn.cpu_kernels import rows_at

TINY = 1e-300


def _accumulate(entering: Tensor, probabilities: Tensor) -> Tensor:
    """Solve r[t + 1] = (r[t] + entering[t]) * probabilities[t] from r[0] = 0, in logs."""
    staying = pad(probabilities.clamp(min=TINY).log().cumsum(dim=-1), (1, 0))
    total = (entering[..., :-1] - staying[..., :-1]).logcumsumexp(dim=-1) + staying[..., 1:]
    return pad(total, (1, 0), value=-math.inf)


class CtcPrefixScorer:
    """Forward variables are (utterances, hypotheses, frames + 1): index t is after t frames."""

    def __init__(self, logits: Iterable[Tensor], lengths: Tensor, eos: int, blank: int) -> None:
        self._eos, self._blank, self._lengths = eos, blank, lengths
        # (utterances, vocabulary, frames). Padding is never read as a result: the recursions only
        # look back, and `_next_starts` masks it.
        for row, utterance in enumerate(logits):
            if not row:
                shape = (len(lengths), *utterance.t().shape)
                self._probabilities = utterance.new_empty(shape, dtype=torch.float64)
            self._probabilities[row].copy_(utterance.log_softmax(dim=1).t().contiguous()).exp_()
        silence = self._probabilities[:, None, self._blank].clamp(min=TINY).log()
        self._ending_in_blank = self._ending_anyhow = pad(silence.cumsum(dim=2), (1, 0))
        self._last = lengths.new_full((len(lengths), 1), self._blank)
        self._prefix = silence.new_zeros(len(lengths), 1)

    def score(self, candidates: Tensor) -> Tensor:
        starts, scale = self._next_starts(self._ending_anyhow)
        # Copying out the candidates' rows costs about as much as multiplying with ten.
        if 10 * candidates[0].numel() >= self._probabilities.size(1) * candidates.size(1):
            mass = (starts @ self._probabilities.mT).gather(2, candidates)
        else:
            mass = (self._of(candidates) @ starts[..., None])[..., 0]
        extended = mass.log() + scale

        # A token may only follow itself across a blank.
        starts, scale = self._next_starts(self._ending_in_blank)
        repeated = (starts * self._of(self._last)).sum(dim=2, keepdim=True).log() + scale
        extended = torch.where(candidates == self._last[..., None], repeated, extended)
        complete = self._ending_anyhow.take_along_dim(self._lengths[:, None, None], dim=2)
        extended = torch.where(candidates == self._eos, complete, extended)
        self._extended = extended.masked_fill(candidates == self._blank, -math.inf)
        change = self._extended - self._prefix[..., None]
        return torch.where(change.isfinite(), change, -math.inf).float()

    def follow(self, parents: Tensor, chosen: Tensor, tokens: Tensor) -> None:
        entering = torch.where(
            (tokens == self._last.gather(1, parents))[..., None],
            rows_at(self._ending_in_blank, parents),
            rows_at(self._ending_anyhow, parents),
        )
        ending_in_token = _accumulate(entering, self._of(tokens))
        silence = self._probabilities[:, None, self._blank]
        self._ending_in_blank = _accumulate(ending_in_token, silence)
        self._ending_anyhow = torch.logaddexp(ending_in_token, self._ending_in_blank)
        self._prefix, self._last = self._extended.flatten(1).gather(1, chosen), tokens

    def keep(self, rows: Tensor) -> None:
        self._probabilities, self._lengths = self._probabilities[rows], self._lengths[rows]
        self._ending_in_blank = self._ending_in_blank[rows]
        self._ending_anyhow = self._ending_anyhow[rows]
        self._prefix, self._last = self._prefix[rows], self._last[rows]

    def _of(self, tokens: Tensor) -> Tensor:
        """Each token's probability by frame, for tokens of shape (utterances, ...)."""
        return rows_at(self._probabilities, tokens.flatten(1)).view(*tokens.shape, -1)

    def _next_starts(self, forward: Tensor) -> tuple[Tensor, Tensor]:
        """Each frame's weight as the next token's first, scaled to at most 1, and the scale."""
        frames = torch.arange(forward.size(2) - 1, device=forward.device)
        forward = forward[..., :-1].masked_fill(frames >= self._lengths[:, None, None], -math.inf)
        scale = forward.amax(dim=2, keepdim=True)
        return (forward - scale).nan_to_num(nan=0.0).exp(), scale
