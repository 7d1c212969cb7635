"""A bonus for spelling a listed word, which is taken back if the word is not finished."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from espnet_geo.nn.cpu_kernels import rows_at

# A term gets back at most this share of what its tokens cost. So writing one never pays by itself,
# and the search cannot gain by listing them.
MOST_REFUND = 0.85


@dataclass(eq=False)
class _Node:
    is_whole: bool = False
    following: dict[int, tuple["_Node", float]] = field(default_factory=dict)  # with the bonus


class Hotwords:
    """A trie of spellings. Each is a list of tokens with their bonuses."""

    def __init__(
        self, spellings: Iterable[Sequence[tuple[int, float]]], separator: int | None, size: int
    ) -> None:
        """`separator` is the token between words, where a word's first token does not show it."""
        self.root, self._separator = _Node(), separator
        self._inside = self.root if separator is None else _Node()  # a word that is not listed
        for spelling in spellings:
            node = self.root
            for token, bonus in spelling:
                node = node.following.setdefault(token, (_Node(), bonus))[0]
            node.is_whole = True
        self._first = torch.zeros(size)
        for token, (_, bonus) in self.root.following.items():
            self._first[token] = bonus

    def after(self, node: _Node, token: int) -> _Node:
        for own in (node, self._inside):
            if token in own.following:
                return own.following[token][0]
        return self.root if token == self._separator else self._inside

    def next_tokens(self, node: _Node) -> Tensor:
        """(2, vocabulary): each token's bonus, and 1 if it goes on with a term that was begun."""
        may_begin = self._inside is self.root or node is self.root
        table = torch.stack([self._first * may_begin, torch.zeros_like(self._first)])
        for token, (_, bonus) in node.following.items() if node is not self.root else ():
            table[0, token], table[1, token] = bonus, 1
        return table


class HotwordScorer:
    """Tensors are (utterances, hypotheses, candidates)."""

    def __init__(self, hotwords: Hotwords, utterances: int, device: torch.device) -> None:
        self._hotwords, self._nodes = hotwords, [[hotwords.root]] * utterances
        # Of each hypothesis's unfinished term: its cost, its full bonus, and what it was given.
        self._open = torch.zeros(utterances, 1, 3, device=device)

    def step(self, tokens: Tensor) -> Tensor:
        """The most that each token may gain, by which the search picks its candidates."""
        nodes = [node for row in self._nodes for node in row]
        tables = {node: self._hotwords.next_tokens(node) for node in set(nodes)}
        stacked = torch.stack([tables[node] for node in nodes], dim=1).to(tokens.device)
        self._bonuses, self._goes_on = stacked.unflatten(1, tokens.shape)
        return torch.addcmul(self._bonuses, self._goes_on, self._open[..., 2:])

    def score(self, candidates: Tensor, log_probs: Tensor) -> Tensor:
        """What each candidate gains, given all other scores."""
        cost, due, given = self._open.split(1, dim=2)
        goes_on = self._goes_on.gather(2, candidates).bool()
        cost = torch.where(goes_on, cost, 0) - log_probs.nan_to_num(-torch.inf)
        due = torch.where(goes_on, due, 0) + self._bonuses.gather(2, candidates)
        earned = torch.minimum(due, MOST_REFUND * cost.clamp(min=0))
        self._tried = torch.stack([cost, due, earned], dim=3)
        return earned.sub(given)

    def follow(self, parents: Tensor, chosen: Tensor, tokens: Tensor) -> None:
        rows = zip(self._nodes, parents.tolist(), tokens.tolist(), strict=True)
        self._nodes = [
            [self._hotwords.after(nodes[parent], token) for parent, token in zip(*own, strict=True)]
            for nodes, *own in rows
        ]
        reached = rows_at(self._tried.flatten(1, 2), chosen)
        is_whole = tokens.new_tensor([[node.is_whole for node in row] for row in self._nodes])
        is_closed = is_whole.bool() | (reached[..., 1] == 0) | ~reached[..., 0].isfinite()
        self._open = reached.masked_fill(is_closed[..., None], 0)

    @property
    def headroom(self) -> Tensor:
        """(utterances, hypotheses): how far each score may yet rise."""
        return MOST_REFUND * self._open[..., 0] - self._open[..., 2]

    def keep(self, rows: Tensor) -> None:
        self._nodes, self._open = [self._nodes[row] for row in rows.tolist()], self._open[rows]
