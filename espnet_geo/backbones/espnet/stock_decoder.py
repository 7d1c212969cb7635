"""A decoder that has no fast path, such as an RNN, through ESPnet's own `score`."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from espnet_geo.nn.low_rank import keep_rows
from espnet_geo.nn.view import view


@dataclass
class _Utterance:
    decoder: Any  # a view, as its attention keeps the utterance's projections
    encoded: Tensor
    prefixes: Tensor  # (hypotheses, tokens)
    states: list[Any]


class StockDecoder:
    def __init__(self, decoder: Any, encoded: Tensor, lengths: Tensor) -> None:
        self._utterances = []
        for row, (frames, length) in enumerate(zip(encoded, lengths.tolist(), strict=True)):
            keep_rows(own := view(decoder), lengths.new_tensor([row]))
            real, prefixes = frames[:length], lengths.new_zeros(1, 0)
            self._utterances.append(_Utterance(own, real, prefixes, [own.init_state(real)]))

    def step(self, tokens: Tensor) -> Tensor:
        rows = []
        for own, last in zip(self._utterances, tokens, strict=True):
            own.prefixes = torch.cat([own.prefixes, last[:, None]], dim=1)
            hyps = zip(own.prefixes, own.states, strict=True)
            scored = [own.decoder.score(prefix, state, own.encoded) for prefix, state in hyps]
            own.states = [state for _, state in scored]
            rows.append(torch.stack([log_probs for log_probs, _ in scored]))
        return torch.stack(rows).float()

    def follow(self, parents: Tensor, chosen: Tensor, tokens: Tensor) -> None:
        for own, kept in zip(self._utterances, parents, strict=True):
            own.prefixes, own.states = own.prefixes[kept], [own.states[n] for n in kept.tolist()]

    def keep(self, rows: Tensor) -> None:
        self._utterances = [self._utterances[row] for row in rows.tolist()]
