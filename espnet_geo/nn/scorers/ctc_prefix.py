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
        # (utterances, vocabulary, frames), and 0 past each utterance's end.
        for row, (utterance, length) in enumerate(zip(logits, lengths.tolist(), strict=True)):
            if not row:
                shape = (len(lengths), utterance.size(1), frames)
                self._probabilities = utterance.new_zeros(shape, dtype=torch.float64)
            log_probs = utterance[:length].log_softmax(dim=1).t().contiguous()
            self._probabilities[row, :, :length].copy_(log_probs).exp_()
        silence = self._probabilities[:, None, self._blank].cumprod(dim=2)
        self._ending_in_blank = self._ending_anyhow = pad(silence, (1, -1), value=1.0)
        self._last = lengths.new_full((len(lengths), 1), self._blank)
        self._of_last = self._of(self._last)

    def score(self, candidates: Tensor) -> Tensor:
        # Copying out the candidates' rows costs about as much as multiplying with ten.
        if 10 * candidates.size(2) >= self._probabilities.size(1):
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
        silence = self._probabilities[:, None, self._blank]
        self._ending_in_blank = _accumulate(ending_in_token, silence)
        self._ending_anyhow = ending_in_token.add_(self._ending_in_blank)

    def keep(self, rows: Tensor) -> None:
        self._probabilities, self._lengths = self._probabilities[rows], self._lengths[rows]
        self._ending_in_blank = self._ending_in_blank[rows]
        self._ending_anyhow = self._ending_anyhow[rows]
        self._last, self._of_last = self._last[rows], self._of_last[rows]

    def _of(self, tokens: Tensor) -> Tensor:
        """Each token's probability by frame, for tokens of shape (utterances, ...)."""
        return rows_at(self._probabilities, tokens.flatten(1)).view(*tokens.shape, -1)
