"""Where a decoder attended during a search, so that timing its words needs no second pass."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from espnet_geo.nn.cpu_kernels import rows_at


@dataclass
class _Step:
    utterances: list[int]  # of its rows
    attention: Tensor  # (rows, hypotheses, maps, frames)
    # For each row, what the step's scores led to: a parent, a token and its log probability.
    chosen: list[list[tuple[int, int, float]]] = field(default_factory=list)


class Trace:
    def __init__(
        self, utterances: int, heads: Sequence[Sequence[int]], groups: Tensor | None
    ) -> None:
        """`heads` are pairs of a block and a head. With none, each block's mean is kept."""
        self._utterances, self._steps = list(range(utterances)), list[_Step]()
        self._heads, self._maps = defaultdict[int, list[int]](list), list[Tensor]()
        self._groups = groups  # of merged frames
        for block, head in heads:
            self._heads[block].append(head)

    def watch(self, block: int, weights: Tensor) -> None:
        """Takes (utterances, heads, hypotheses, frames)."""
        if not self._heads:
            self._maps.append(weights.mean(dim=1, keepdim=True))
        elif block in self._heads:
            self._maps.append(weights[:, self._heads[block]])

    def end_step(self, log_probs: Tensor) -> None:
        attention = torch.cat(self._maps, dim=1).transpose(1, 2).bfloat16()
        self._steps.append(_Step(self._utterances, attention))
        self._maps, self._log_probs = [], log_probs

    def follow(self, parents: Tensor, tokens: Tensor) -> None:
        places = parents * self._log_probs.size(2) + tokens
        log_probs = rows_at(self._log_probs.flatten(1), places)
        rows = zip(parents.tolist(), tokens.tolist(), log_probs.tolist(), strict=True)
        self._steps[-1].chosen = [list(zip(*row, strict=True)) for row in rows]

    def keep(self, rows: Tensor) -> None:
        self._utterances = [self._utterances[row] for row in rows.tolist()]

    def of(self, utterance: int, ids: Sequence[int]) -> tuple[list[float], Tensor]:
        """Of a hypothesis: each token's log probability, and (maps, tokens + 1, frames).

        The last row is where the decoder attended after the last token.
        """
        slot, log_probs, rows = 0, [], []
        for step, token in zip(self._steps, [*ids, None], strict=False):
            if utterance not in step.utterances:
                break
            row = step.utterances.index(utterance)
            rows.append(step.attention[row, slot])
            chosen = enumerate(step.chosen[row] if step.chosen else ())
            found = next(((n, own[2]) for n, own in chosen if own[:2] == (slot, token)), None)
            if not found:
                break
            slot = found[0]
            log_probs.append(found[1])
        # A hypothesis that met the length limit has no step after its last token.
        log_probs += [-torch.inf] * (len(ids) - len(log_probs))
        rows += rows[-1:] * (len(ids) + 1 - len(rows))
        maps = torch.stack(rows, dim=1).float()
        if self._groups is not None:
            groups = self._groups[utterance]
            maps = maps[..., groups] / groups.bincount()[groups]
        return log_probs, maps.cpu()
