"""A pre-norm Transformer decoder, one token at a time, without repeated work.

Keys and values of the encoder's output are projected once an utterance and shared by its beam.
Those of past tokens are kept once an utterance too, as a tree: a hypothesis attends to its own
ancestors through a mask, so reordering the beam moves the mask and not the cache.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from espnet_geo.nn.cpu_kernels import rows_at
from espnet_geo.nn.low_rank import keep_rows
from espnet_geo.nn.merging import group_sizes
from espnet_geo.nn.scorers.keys_values import KeysValues
from espnet_geo.nn.scorers.trace import Trace

# The cache is cleared of abandoned branches once in this many steps.
SPARE_STEPS = 6

Layer = Callable[[Tensor], Tensor]


class Attention(NamedTuple):
    heads: int
    query: Layer
    key: Layer
    value: Layer
    output: Layer
    query_norm: Layer = nn.Identity()
    key_norm: Layer = nn.Identity()

    def _split(self, x: Tensor) -> Tensor:
        """(utterances, items, width) to (utterances, heads, items, width / heads)."""
        return x.view(*x.shape[:2], self.heads, -1).transpose(1, 2)

    def keys_values(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.key_norm(self._split(self.key(x))), self._split(self.value(x))

    def attend(
        self,
        x: Tensor,
        keys_values: KeysValues,
        mask: Tensor,
        watch: Callable[[Tensor], None] | None = None,
    ) -> Tensor:
        queries = self.query_norm(self._split(self.query(x)))
        weights = keys_values.scores(queries * queries.size(3) ** -0.5).add_(mask).softmax(dim=3)
        if watch:
            watch(weights)
        return self.output(keys_values.mix(weights).transpose(1, 2).flatten(2))


class Block(NamedTuple):
    norms: Sequence[Layer]  # before each attention, and then before the feed-forward layer
    attentions: Sequence[Attention]  # to the past, and then to each memory
    feed_forward: Layer


class CachedDecoder:
    trace: Trace | None = None
    no_speech: list[float] | None = None  # for each utterance, if the model tells

    def __init__(
        self,
        decoder: nn.Module,
        blocks: Sequence[Block],
        embed: Callable[[Tensor, int], Tensor],
        output: Callable[[Tensor, int], Tensor],
        memories: Sequence[Tensor],
        lengths: Tensor,
        stored_as: type[KeysValues] = KeysValues,
        groups: Tensor | None = None,
    ) -> None:
        """`decoder` is a view that this search has to itself, and `blocks` are its layers.

        `embed` and `output` take the position too. `stored_as` holds what `memories` give.
        If those are merged frames, `groups` names the one that stands for each original frame.
        """
        self._decoder, self._blocks, self._embed, self._output = decoder, blocks, embed, output
        self._position, self._groups = 0, groups
        self._memories = [
            [
                stored_as.stored(*cross.keys_values(memory))
                for cross, memory in zip(block.attentions[1:], memories, strict=True)
            ]
            for block in blocks
        ]
        # By block, (2, utterances, heads, nodes, width / heads).
        count, _, width = (embedded := embed(lengths.new_zeros(len(lengths), 1), 0)).shape
        dtype = memories[0].dtype if memories else embedded.dtype
        shapes = ((2, count, n, 0, width // n) for n in (b.attentions[0].heads for b in blocks))
        self._past = [embedded.new_empty(shape, dtype=dtype) for shape in shapes]
        frames = torch.arange(memories[0].size(1) if memories else 0, device=lengths.device)
        self._memory_mask = self._as_bias((frames < lengths[:, None])[:, None])
        if groups is not None:
            self._memory_mask = group_sizes(groups).log().to(self._memory_mask)[:, None, None]
        # (utterances, hypotheses, nodes)
        self._ancestors = lengths.new_zeros(len(lengths), 1, 0, dtype=torch.bool)

    def start_trace(self, heads: Sequence[Sequence[int]]) -> Trace:
        """Record where these heads attend. Call it before the first step."""
        self.trace = Trace(len(self._ancestors), heads, self._groups)
        return self.trace

    def step(self, tokens: Tensor) -> Tensor:
        position = self._position
        log_probs = self._output(self.feed(tokens), position).float().log_softmax(dim=2)
        if self.trace:
            self.trace.end_step(log_probs)
        return log_probs

    def feed(self, tokens: Tensor) -> Tensor:
        """Take in tokens, (utterances, hypotheses), and return the last block's output."""
        count, width = tokens.shape
        if self._ancestors.size(2) + width > self._past[0].size(3):
            self._make_room(SPARE_STEPS * width)
        start = self._ancestors.size(2)
        own = torch.eye(width, dtype=torch.bool, device=tokens.device).expand(count, -1, -1)
        self._ancestors = torch.cat([self._ancestors, own], dim=2)

        x = self._embed(tokens, self._position)
        self._position += 1
        ancestors = self._as_bias(self._ancestors)
        cached = zip(self._blocks, self._memories, self._past, strict=True)
        for number, (block, memories, past) in enumerate(cached):
            watch = partial(self.trace.watch, number) if self.trace else None
            first_norm, *norms, last_norm = block.norms
            to_past, *crosses = block.attentions
            past, normed = past[:, :, :, : start + width], first_norm(x)
            past[0, :, :, start:], past[1, :, :, start:] = to_past.keys_values(normed)
            x = x + to_past.attend(normed, KeysValues(*past), ancestors)
            for norm, cross, memory in zip(norms, crosses, memories, strict=True):
                x = x + cross.attend(norm(x), memory, self._memory_mask, watch)
            x = x + block.feed_forward(last_norm(x))
        return x

    def follow(self, parents: Tensor, chosen: Tensor, tokens: Tensor) -> None:
        self._ancestors = rows_at(self._ancestors, parents)
        if self.trace:
            self.trace.follow(parents, tokens)

    def keep(self, rows: Tensor) -> None:
        for memory in chain(*self._memories):
            memory.keep(rows)
        self._past = [past.index_select(1, rows) for past in self._past]
        self._memory_mask, self._ancestors = self._memory_mask[rows], self._ancestors[rows]
        keep_rows(self._decoder, rows)
        if self.trace:
            self.trace.keep(rows)

    def release(self) -> None:
        """Free the keys and values, once the search is over."""
        self._memories, self._past = [], []

    def _make_room(self, spare: int) -> None:
        needed = self._ancestors.any(dim=1)
        nodes = (~needed).argsort(dim=1, stable=True)[:, : int(needed.sum(dim=1).max())]
        self._ancestors = self._ancestors.take_along_dim(nodes[:, None], dim=2)
        each = nodes.repeat_interleave(self._past[0].size(2), dim=0).repeat(2, 1)
        self._past = [
            pad(rows_at(past.flatten(0, 2), each), (0, 0, 0, spare)).unflatten(0, past.shape[:3])
            for past in self._past
        ]

    def _as_bias(self, seen: Tensor) -> Tensor:
        """(utterances, hypotheses, keys), as a term to add to every head's scores."""
        return torch.where(seen, 0.0, -torch.inf).to(self._past[0].dtype)[:, None]
