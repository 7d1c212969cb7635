"""When each word was said: by the best CTC path that spells it, or by the decoder's attention."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from espnet_geo.backbones.base import Backbone
from espnet_geo.formats.annotation import Word

Spelt = Sequence[tuple[str, list[int]]]  # each word, with the positions of its tokens
MOST_MAPS = 10
SMOOTHED_FRAMES = 3
# A decoder attends around a token's onset, so this share of its attention comes before that.
LEAD_OF_HEADS, LEAD_OF_BLOCKS, MOST_LEAD_SECONDS = 0.35, 0.15, 0.18
# A stretch this far under the loud frames, or this close to the quiet ones, is a pause.
PAUSE_UNDER_DB, PAUSE_OVER_DB, PAUSE_SECONDS = 32.0, 5.0, 0.12
STEP_SECONDS = 0.01


def _words(spelt: Spelt, starts: np.ndarray, ends: np.ndarray, log_probs: np.ndarray) -> list[Word]:
    return [
        Word(text, round(start, 3), round(end, 3), round(math.exp(log_probs[own].sum()), 3))
        for (text, own), start, end in zip(spelt, starts.tolist(), ends.tolist(), strict=True)
    ]


def by_ctc(backbone: Backbone, encoded: Tensor, ids: Sequence[int], spelt: Spelt) -> list[Word]:
    """Empty if they are more tokens than CTC can fit into the frames."""
    from torchaudio.functional import forced_align  # slow to import

    if not spelt or len(ids) + sum(a == b for a, b in pairwise(ids)) > len(encoded):
        return []
    scores = backbone.ctc_logits(encoded).log_softmax(dim=1).cpu()
    blank = backbone.vocabulary.blank
    aligned = forced_align(scores[None], torch.tensor([ids]), blank=blank)
    path, path_scores = (x[0].numpy() for x in aligned)
    changes, is_token = np.diff(path, prepend=blank, append=blank) != 0, path != blank
    firsts, lasts = np.flatnonzero(changes[:-1] & is_token), np.flatnonzero(changes[1:] & is_token)
    peaks = np.maximum.reduceat(np.where(is_token, path_scores, -np.inf), firsts)
    (offset, step), (lead, tail) = backbone.frame_clock(), backbone.word_margins
    starts = offset + step * np.array([firsts[own[0]] for _, own in spelt])
    ends = offset + step * np.array([lasts[own[-1]] for _, own in spelt])
    between = ends[:-1] + (starts[1:] - ends[:-1]) * tail / (lead + tail)
    starts = np.maximum(starts - lead, [0, *between])
    ends = np.minimum(ends + tail, [*between, 2 * offset + step * (len(encoded) - 1)])
    return _words(spelt, starts, ends, peaks)


def first_frames(scores: np.ndarray) -> np.ndarray:
    """Each row's first frame on the best path through (rows, frames) that visits all in order."""
    sums = np.pad(scores.cumsum(axis=1, dtype=np.float64), ((0, 0), (1, 0)))
    # A row takes at least one frame, where there are enough.
    least, frames = int(len(scores) <= scores.shape[1]), np.arange(sums.shape[1])
    reached, sources = np.where(frames, -np.inf, 0.0), []
    for row in sums:
        entering = reached - row
        best = np.maximum.accumulate(entering)
        sources.append(np.maximum.accumulate(np.where(entering == best, frames, 0)))
        reached = row + np.pad(best, (least, 0), constant_values=-np.inf)[: len(row)]
    firsts = [scores.shape[1]]
    for source in reversed(sources):
        firsts.append(source[firsts[-1] - least])
    return np.array(firsts[:0:-1])


def _runs(flags: np.ndarray) -> np.ndarray:
    """(runs, 2): where each run of true values starts and ends."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def _pauses(samples: np.ndarray, rate: int) -> np.ndarray:
    """Whether each step of the audio lies in a pause."""
    size = round(STEP_SECONDS * rate)
    powers = samples[: len(samples) // size * size].reshape(-1, size).var(axis=1)
    db = 10 * np.log10(np.convolve(np.pad(powers, 1, "edge"), np.ones(3) / 3, "valid").clip(1e-12))
    quiet, loud = np.percentile(db[db > -119] if db.max() > -119 else db, [5, 95])
    is_quiet: np.ndarray = db < min(
        max(loud - PAUSE_UNDER_DB, quiet + PAUSE_OVER_DB), (loud + quiet) / 2
    )
    for first, end in _runs(is_quiet):
        is_quiet[first:end] = end - first >= round(PAUSE_SECONDS / STEP_SECONDS)
    return is_quiet


def _spoken(start: float, end: float, pauses: np.ndarray) -> tuple[float, float]:
    """Attention gives a word the pauses around it too. Its longest run of sound is the word."""
    first = round(start / STEP_SECONDS)
    edges = _runs(~pauses[first : round(end / STEP_SECONDS)])
    if not len(edges):
        return start, end
    runs = edges[np.diff(edges)[:, 0] >= np.diff(edges).max() / 2]
    return (first + runs[0, 0]) * STEP_SECONDS, (first + runs[-1, 1]) * STEP_SECONDS


def by_attention(
    backbone: Backbone, trace: tuple[list[float], Tensor], spelt: Spelt, speech: np.ndarray
) -> list[Word]:
    """`trace` has each token's log probability, and attention maps (maps, tokens + 1, frames)."""
    if not spelt:
        return []
    rate, (offset, step) = backbone.rate_of(speech), backbone.frame_clock()
    log_probs, maps = trace[0], trace[1][..., : max(1, round(len(speech) / rate / step))]
    maps = maps / maps.sum(dim=2, keepdim=True).clamp(min=1e-9)
    if not backbone.alignment_heads:  # the sharpest maps follow the speech
        sharpness = maps.norm(dim=1).sum(dim=1) + maps.norm(dim=2).sum(dim=1)
        maps = maps[sharpness.topk(min(MOST_MAPS, math.ceil(len(maps) / 3))).indices]
    # Each frame goes to the token that attends to it most.
    attention = maps.mean(dim=0)
    shares = attention / attention.norm(dim=0).clamp(min=1e-9)
    firsts = first_frames(functional.avg_pool1d(shares, SMOOTHED_FRAMES, 1, 1).numpy())
    lead = LEAD_OF_HEADS if backbone.alignment_heads else LEAD_OF_BLOCKS
    onsets = firsts.astype(float)
    for row, (first, last) in enumerate(pairwise([*firsts, attention.size(1)])):
        mass = attention[row, first:last].numpy().cumsum()
        onsets[row] += np.searchsorted(mass, lead * mass[-1]) if len(mass) else 0
    starts = offset + step * onsets
    ends = np.minimum(starts, offset + step * firsts + MOST_LEAD_SECONDS)
    spans = [(starts[own[0]], ends[own[-1] + 1]) for _, own in spelt]
    if speech.ndim == 1:
        pauses = _pauses(speech, round(rate))
        spans = [_spoken(*span, pauses) for span in spans]
    starts, ends = np.transpose(spans)
    return _words(spelt, starts, np.maximum(starts, ends), np.array(log_probs))
