"""When each word of a hypothesis was said, from the best CTC path that spells it."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from espnet_geo.backbones.base import Backbone
from espnet_geo.formats.annotation import Word

# CTC marks a token with a brief peak. A word reaches this far past its peaks, if there is room.
LEAD_SECONDS, TAIL_SECONDS = 0.06, 0.1


def time_words(backbone: Backbone, encoded: Tensor, ids: Sequence[int]) -> tuple[Word, ...]:
    """The timed words of `ids`. Empty if they are more tokens than CTC can fit into the frames."""
    from torchaudio.functional import forced_align  # slow to import

    if not ids or len(ids) + sum(a == b for a, b in pairwise(ids)) > len(encoded):
        return ()
    scores = backbone.ctc_logits(encoded).log_softmax(dim=1).cpu()
    blank = backbone.vocabulary.blank
    aligned = forced_align(scores[None], torch.tensor([ids]), blank=blank)
    path, path_scores = (x[0].numpy() for x in aligned)
    changes, is_token = np.diff(path, prepend=blank, append=blank) != 0, path != blank
    firsts, lasts = np.flatnonzero(changes[:-1] & is_token), np.flatnonzero(changes[1:] & is_token)
    peaks = np.maximum.reduceat(np.where(is_token, path_scores, -np.inf), firsts)

    if not (words := list(backbone.tokens.words(ids))):
        return ()
    offset, step = backbone.frame_clock()
    starts = offset + step * np.array([firsts[own[0]] for _, own in words])
    ends = offset + step * np.array([lasts[own[-1]] for _, own in words])
    between = ends[:-1] + (starts[1:] - ends[:-1]) * TAIL_SECONDS / (LEAD_SECONDS + TAIL_SECONDS)
    starts = np.maximum(starts - LEAD_SECONDS, [0, *between])
    ends = np.minimum(ends + TAIL_SECONDS, [*between, 2 * offset + step * (len(encoded) - 1)])
    return tuple(
        Word(text, round(start, 3), round(end, 3), round(math.exp(peaks[own].sum()), 3))
        for (text, own), start, end in zip(words, starts.tolist(), ends.tolist(), strict=True)
    )
