"""ESPnet's Transformer decoder, one token at a time, without repeated work.

Keys and values of the encoder's output are projected once an utterance and shared by its beam.
Those of past tokens are kept once an utterance too, as a tree: a hypothesis attends to its own
ancestors through a mask, so reordering the beam moves the mask and not the cache.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from espnet_geo.nn.low_rank import keep_rows

# The cache is cleared of abandoned branches once in this many steps.
SPARE_STEPS = 6


def _heads(attention: Any, x: Tensor) -> Tensor:
    """(utterances, items, width) to (utterances, heads, items, width / heads)."""
    return x.view(*x.shape[:2], attention.h, attention.d_k).transpose(1, 2)


def _keys_values(attention: Any, x: Tensor) -> Tensor:
    keys = attention.k_norm(_heads(attention, attention.linear_k(x)))
    return torch.stack([keys, _heads(attention, attention.linear_v(x))], dim=1)


def _attend(attention: Any, x: Tensor, keys_values: Tensor, mask: Tensor) -> Tensor:
    queries = attention.q_norm(_heads(attention, attention.linear_q(x)))
    mixed = scaled_dot_product_attention(queries, keys_values[:, 0], keys_values[:, 1], mask)
    output: Tensor = attention.linear_out(mixed.transpose(1, 2).flatten(2))
    return output


class CachedDecoder:
    def __init__(self, decoder: Any, encoded: Tensor, lengths: Tensor) -> None:
        """`decoder` is a view that this search has to itself."""
        self._decoder = decoder
        self._position = 0
        # By layer, (utterances, 2, heads, frames or nodes, width / heads).
        self._memory = [_keys_values(layer.src_attn, encoded) for layer in decoder.decoders]
        self._past = [memory[:, :, :, :0] for memory in self._memory]
        frames = torch.arange(encoded.size(1), device=encoded.device)
        self._heard = (frames < lengths[:, None])[:, None, None]
        # (utterances, hypotheses, nodes)
        self._ancestors = self._heard.new_zeros(len(encoded), 1, 0)

    def step(self, tokens: Tensor) -> Tensor:
        """The last tokens to log probabilities, (utterances, hypotheses, vocabulary)."""
        count, width = tokens.shape
        if self._ancestors.size(2) + width > self._past[0].size(3):
            self._make_room(SPARE_STEPS * width)
        start = self._ancestors.size(2)
        own = torch.eye(width, dtype=torch.bool, device=tokens.device).expand(count, -1, -1)
        self._ancestors = torch.cat([self._ancestors, own], dim=2)

        x = self._embed(tokens)
        for layer, memory, past in zip(
            self._decoder.decoders, self._memory, self._past, strict=True
        ):
            past, normed = past[:, :, :, : start + width], layer.norm1(x)
            past[:, :, :, start:] = _keys_values(layer.self_attn, normed)
            x = x + _attend(layer.self_attn, normed, past, self._ancestors[:, None])
            x = x + _attend(layer.src_attn, layer.norm2(x), memory, self._heard)
            x = x + layer.feed_forward(layer.norm3(x))
        logits: Tensor = self._decoder.output_layer(self._decoder.after_norm(x))
        return logits.float().log_softmax(dim=2)

    def follow(self, parents: Tensor) -> None:
        """Let each new hypothesis continue the one at `parents`, (utterances, hypotheses)."""
        self._ancestors = self._ancestors.take_along_dim(parents[..., None], dim=1)

    def keep(self, rows: Tensor) -> None:
        self._memory = [memory[rows] for memory in self._memory]
        self._past = [past[rows] for past in self._past]
        self._heard, self._ancestors = self._heard[rows], self._ancestors[rows]
        keep_rows(self._decoder, rows)

    def _embed(self, tokens: Tensor) -> Tensor:
        embedding, positions = self._decoder.embed
        x: Tensor = embedding(tokens) * positions.xscale
        positions.extend_pe(x.new_empty(1, self._position + 1))
        x += positions.pe[0, self._position]
        self._position += 1
        return x

    def _make_room(self, spare: int) -> None:
        needed = self._ancestors.any(dim=1)
        nodes = (~needed).argsort(dim=1, stable=True)[:, : int(needed.sum(dim=1).max())]
        self._ancestors = self._ancestors.take_along_dim(nodes[:, None], dim=2)
        index = nodes[:, None, None, :, None]
        self._past = [
            pad(past.take_along_dim(index, dim=3), (0, 0, 0, spare)) for past in self._past
        ]
