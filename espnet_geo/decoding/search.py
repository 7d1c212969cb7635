"""Batched joint CTC/attention beam search, with the hypotheses of ESPnet's BatchBeamSearch."""

import math
from functools import reduce
from itertools import count
from operator import add
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from espnet_geo.backbones.base import Vocabulary
from espnet_geo.decoding.loops import ends_in_loop
from espnet_geo.decoding.options import SearchOptions
from espnet_geo.nn.cpu_kernels import rows_at
from espnet_geo.nn.scorers import Scorers
from espnet_geo.nn.scorers.hotwords import Hotwords, HotwordScorer

# ESPnet's constants: how many of the decoder's tokens CTC rescores, and its end detection.
PRE_BEAM_RATIO = 1.5
END_MARGIN = 10.0
END_STEPS_BACK = (2, 3, 4)


class Hypothesis(NamedTuple):
    token_ids: list[int]
    score: float


class Endings:
    """One utterance's finished hypotheses, and whether more are worth waiting for."""

    def __init__(self, frames: int, options: SearchOptions, most_steps: int | None) -> None:
        self._options = options
        self.looped: Hypothesis | None = None  # the first, in case no other ends
        self._first_step, steps = options.length_limits(frames)
        self.last_step = min(steps, most_steps or steps) - 1
        self._ranked: list[tuple[float, Hypothesis]] = []
        self._best_at: dict[int, float] = {}

    def add(self, step: int, hypothesis: Hypothesis) -> None:
        if step < self._first_step:
            return
        self._best_at[step] = max(hypothesis.score, self._best_at.get(step, -math.inf))
        # ESPnet counts the end token, and appends one more at the last step.
        length = step + 1 + (step == self.last_step) if self._options.normalize_length else 1
        self._ranked.append((hypothesis.score / length, hypothesis))
        self._ranked.sort(key=lambda ranked: -ranked[0])
        del self._ranked[self._options.nbest :]

    def best(self) -> list[Hypothesis]:
        return [hypothesis for _, hypothesis in self._ranked] or [*filter(None, [self.looped])]

    def settled(self, step: int, best_running: float) -> bool:
        options = self._options
        if best_running == -math.inf:
            return True
        # Where scores can only fall, stopping here changes no result. ESPnet searches on.
        falling = options.penalty <= 0 and not options.normalize_length
        if falling and len(self._ranked) == options.nbest and best_running < self._ranked[-1][0]:
            return True
        hopeless = max(self._best_at.values(), default=-math.inf) - END_MARGIN
        recent = (self._best_at.get(step - back, math.inf) for back in END_STEPS_BACK)
        return options.maxlenratio == 0 and max(recent) < hopeless


def _pre_beam(
    full: Tensor, size: int, eos: int | None, favoured: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The full scorers' best tokens with their scores, and `eos` if that is always tried."""
    candidates = (full if favoured is None else full + favoured).topk(size, 2, sorted=False).indices
    scores = full.gather(2, candidates)
    if eos is None:
        return scores, candidates
    end_score = full[..., eos, None].masked_fill((candidates == eos).any(2, True), -math.inf)
    return torch.cat([scores, end_score], dim=2), pad(candidates, (0, 1), value=eos)


def _drop_loops(history: Tensor, scores: Tensor, running: list[Endings]) -> None:
    for row, (endings, hyps) in enumerate(zip(running, history.tolist(), strict=True)):
        for slot in (slot for slot, ids in enumerate(hyps) if ends_in_loop(ids)):
            if scores[row, slot].isfinite():
                endings.looped = endings.looped or Hypothesis(hyps[slot], float(scores[row, slot]))
                scores[row, slot] = -math.inf


def beam_search(
    scorers: Scorers,
    lengths: Tensor,
    vocabulary: Vocabulary,
    options: SearchOptions,
    hotwords: Hotwords | None = None,
) -> list[list[Hypothesis]]:
    """The best hypotheses of each utterance; none if no hypothesis met the length limits."""
    size, sos, eos, blank, most_steps, may_loop = vocabulary
    results = [Endings(frames, options, most_steps) for frames in lengths.tolist()]
    bonus = HotwordScorer(hotwords, len(lengths), lengths.device) if hotwords else None
    running = results
    every_scorer = [scorer for _, scorer in scorers.full + scorers.partial]
    every_token = torch.arange(size, device=lengths.device)
    pre_beam = int(PRE_BEAM_RATIO * options.beam_size)
    # (utterances, hypotheses); a slot whose hypothesis has ended scores -inf.
    tokens = lengths.new_full((len(lengths), 1), sos)
    scores = torch.zeros_like(tokens, dtype=torch.float32)
    history = tokens[..., None][..., :0]

    for step in count():
        candidates = every_token.expand(*tokens.shape, -1)
        terms = [full.step(tokens).mul_(weight) for weight, full in scorers.full]
        favoured = bonus.step(tokens) if bonus else None
        gains = reduce(add, terms) if terms else scores.new_zeros(())
        if options.ctc_weight < 1 and pre_beam < size:
            tried = eos if scorers.always_tries_end else None
            gains, candidates = _pre_beam(gains, pre_beam, tried, favoured)
        for weight, partial in scorers.partial:
            gains = gains + weight * partial.score(candidates)
        if bonus:
            gains = gains + bonus.score(candidates, gains)
        totals = (gains + options.penalty + scores[..., None]).flatten(1)
        scores, chosen = totals.topk(min(options.beam_size, totals.size(1)), dim=1)
        parents, tokens = chosen // candidates.size(2), candidates.flatten(1).gather(1, chosen)
        history = torch.cat([rows_at(history, parents), tokens[..., None]], 2)

        if may_loop:
            _drop_loops(history, scores, running)
        at_limit = lengths.new_tensor([endings.last_step for endings in running]) == step
        ended = ((tokens == eos) | at_limit[:, None]) & scores.isfinite()
        finished = (ended.nonzero()[:, 0].tolist(), history[ended].tolist(), scores[ended].tolist())
        for row, ids, score in zip(*finished, strict=True):
            running[row].add(step, Hypothesis([i for i in ids if i not in (blank, eos)], score))
        scores = scores.masked_fill(ended, -math.inf)

        if bonus:
            bonus.follow(parents, chosen, tokens)
        best_running = (scores + bonus.headroom if bonus else scores).amax(dim=1).tolist()
        settled = (own.settled(step, best) for own, best in zip(running, best_running, strict=True))
        kept = [row for row, is_settled in enumerate(settled) if not is_settled]
        if not kept:
            break
        for scorer in every_scorer:
            scorer.follow(parents, chosen, tokens)
        if len(kept) < len(running):
            running, rows = [running[row] for row in kept], lengths.new_tensor(kept)
            tokens, scores, history = tokens[rows], scores[rows], history[rows]
            for scorer in every_scorer:
                scorer.keep(rows)
            if bonus:
                bonus.keep(rows)
    return [endings.best() for endings in results]


def greedy_ctc(logits: Tensor, vocabulary: Vocabulary) -> Hypothesis:
    """The best path through (frames, vocabulary)."""
    scores, path = logits.log_softmax(dim=1).max(dim=1)
    return Hypothesis(vocabulary.collapsed(path), float(scores.sum()))
