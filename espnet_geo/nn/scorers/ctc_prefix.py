"""CTC prefix scores (Watanabe et al. 2017), in probabilities instead of their logarithms.

Scoring a candidate needs only its parent's forward variables, and is a dot product over frames.
The variables themselves are worked out for the few candidates that enter the beam. They are kept
as shares of their prefix's probability, in float64, so only a share under 1e-300 counts as none.
"""

import math
from collections.abc import Iterable
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import pad

from espnet_geo.nn.cpu_kernels import rows_at

TINY = 1e-300
BLOCK_FRAMES = 16
ROWS_A_CANDIDATE = 20  # copying out a row costs about as much as multiplying with that many


def _accumulate(entering: Tensor, probabilities: Tensor) -> Tensor:
    """Solve r[t + 1] = (r[t] + entering[t]) * probabilities[t] from r[0] = 0.

    All blocks of frames are solved at once, and then each gets what the one before it left.
    """
    staying = probabilities.unflatten(2, (-1, BLOCK_FRAMES))
    total = entering.unflatten(2, (-1, BLOCK_FRAMES)) * staying
    for (earlier, frame), own in zip(pairwise(total.unbind(3)), staying.unbind(3)[1:], strict=True):
        frame.addcmul_(earlier, own)
    blocks, through = total.unbind(2), staying.cumprod(dim=3).unbind(2)
    for left, block, own in zip(total[..., -1:].unbind(2), blocks[1:], through[1:], strict=False):
        block.addcmul_(left, own)
    return pad(total.flatten(2), (1, -1))


class CtcPrefixScorer:
    """Forward variables are (utterances, hypotheses, frames): index t is after t frames."""

    def __init__(self, logits: Iterable[Tensor], lengths: Tensor, eos: int, blank: int) -> None:
        self._eos, self._blank, self._lengths = eos, blank, lengths
        frames = BLOCK_FRAMES * (int(lengths.max()) // BLOCK_FRAMES + 1)
        for row, (utterance, length) in enumerate(zip(logits, lengths.tolist(), strict=True)):
            if not row:
                self._log_probs = utterance.new_empty(len(lengths), utterance.size(1), frames)
            self._log_probs[row, :, :length] = utterance[:length].log_softmax(dim=1).t()
            self._log_probs[row, :, length:] = -math.inf
        self._probabilities: Tensor | None = None  # of all tokens, once a beam needs most
        self._last = lengths.new_full((len(lengths), 1), self._blank)
        self._silence = self._of_last = self._of(self._last)
        silence = self._silence.cumprod(dim=2)
        self._ending_in_blank = self._ending_anyhow = pad(silence, (1, -1), value=1.0)

    def score(self, candidates: Tensor) -> Tensor:
        if ROWS_A_CANDIDATE * candidates.size(2) >= self._log_probs.size(1):
            if self._probabilities is None:
                self._probabilities = self._log_probs.double().exp_()
            shares = (self._ending_anyhow @ self._probabilities.mT).gather(2, candidates)
        else:
            shares = (self._of(candidates) @ self._ending_anyhow[..., None])[..., 0]
        # A token may only follow itself across a blank.
        repeated = (self._ending_in_blank * self._of_last).sum(dim=2, keepdim=True)
        shares = torch.where(candidates == self._last[..., None], repeated, shares)
        complete = self._ending_anyhow.take_along_dim(self._lengths[:, None, None], dim=2)
        shares = torch.where(candidates == self._eos, complete, shares)
        self._shares = shares.masked_fill((candidates == self._blank) | (shares < TINY), 0.0)
        return self._shares.log().float()

    def follow(self, parents: Tensor, chosen: Tensor, tokens: Tensor) -> None:
        entering = torch.where(
            (tokens == self._last.gather(1, parents))[..., None],
            rows_at(self._ending_in_blank, parents),
            rows_at(self._ending_anyhow, parents),
        )
        shares = self._shares.flatten(1).gather(1, chosen)
        is_over = (shares == 0) | (tokens == self._eos)
        entering /= shares.masked_fill(is_over, math.inf)[..., None]
        self._last, self._of_last = tokens, self._of(tokens)
        ending_in_token = _accumulate(entering, self._of_last)
        self._ending_in_blank = _accumulate(ending_in_token, self._silence)
        self._ending_anyhow = ending_in_token.add_(self._ending_in_blank)

    def keep(self, rows: Tensor) -> None:
        self._log_probs, self._silence = self._log_probs[rows], self._silence[rows]
        if self._probabilities is not None:
            self._probabilities = self._probabilities[rows]
        self._lengths = self._lengths[rows]
        self._ending_in_blank = self._ending_in_blank[rows]
        self._ending_anyhow = self._ending_anyhow[rows]
        self._last, self._of_last = self._last[rows], self._of_last[rows]

    def _of(self, tokens: Tensor) -> Tensor:
        """Each token's probability by frame, for tokens of shape (utterances, ...)."""
        return rows_at(self._log_probs, tokens.flatten(1)).view(*tokens.shape, -1).double().exp_()


class CpuCtcPrefixScorer(CtcPrefixScorer):
    """For a search on Apple's GPUs, which have no float64."""

    def __init__(self, logits: Iterable[Tensor], lengths: Tensor, eos: int, blank: int) -> None:
        super().__init__(map(Tensor.cpu, logits), lengths.cpu(), eos, blank)

    def score(self, candidates: Tensor) -> Tensor:
        return super().score(candidates.cpu()).to(candidates.device)

    def follow(self, parents: Tensor, chosen: Tensor, tokens: Tensor) -> None:
        super().follow(parents.cpu(), chosen.cpu(), tokens.cpu())

    def keep(self, rows: Tensor) -> None:
        super().keep(rows.cpu())
