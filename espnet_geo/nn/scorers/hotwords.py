"""A bonus for spelling a listed word, which is taken back if the word is not finished."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass(eq=False)
class _Node:
    held: float = 0.0  # the bonus so far that a wrong token would take back
    is_whole: bool = False
    following: dict[int, tuple["_Node", float]] = field(default_factory=dict)  # with the bonus


class Hotwords:
    """A trie of spellings. Each is a list of tokens with their bonuses."""

    def __init__(
        self, spellings: Iterable[Sequence[tuple[int, float]]], separator: int | None, size: int
    ) -> None:
        """`separator` is the token between words, where a word's first token does not show it."""
        self.root, self._separator, self.most_gain = _Node(), separator, 0.0
        self._inside = self.root if separator is None else _Node()  # a word that is not listed
        for spelling in spellings:
            node = self.root
            for token, bonus in spelling:
                node = node.following.setdefault(token, (_Node(), bonus))[0]
            node.is_whole = True
            self.most_gain = max(self.most_gain, sum(bonus for _, bonus in spelling))
        waiting = [self.root]
        while waiting:
            for node, bonus in (parent := waiting.pop()).following.values():
                node.held = 0.0 if node.is_whole else parent.held + bonus
                waiting.append(node)
        self._first = torch.zeros(size)
        for token, (_, bonus) in self.root.following.items():
            self._first[token] = bonus

    def after(self, node: _Node, token: int) -> _Node:
        for own in (node, self._inside):
            if token in own.following:
                return own.following[token][0]
        return self.root if token == self._separator else self._inside

    def gains(self, node: _Node) -> Tensor:
        """For every next token."""
        may_begin = self._inside is self.root or node is self.root
        gains = self._first * may_begin - node.held
        for token, (_, bonus) in node.following.items() if node is not self.root else ():
            gains[token] = bonus
        return gains


class HotwordScorer:
    def __init__(self, hotwords: Hotwords, utterances: int) -> None:
        self._hotwords, self._nodes = hotwords, [[hotwords.root]] * utterances
        self.most_gain = hotwords.most_gain

    def step(self, tokens: Tensor) -> Tensor:
        nodes = [node for row in self._nodes for node in row]
        gains = {node: self._hotwords.gains(node) for node in set(nodes)}
        return (
            torch.stack([gains[node] for node in nodes]).view(*tokens.shape, -1).to(tokens.device)
        )

    def follow(self, parents: Tensor, chosen: Tensor, tokens: Tensor) -> None:
        rows = zip(self._nodes, parents.tolist(), tokens.tolist(), strict=True)
        self._nodes = [
            [self._hotwords.after(nodes[parent], token) for parent, token in zip(*own, strict=True)]
            for nodes, *own in rows
        ]

    def keep(self, rows: Tensor) -> None:
        self._nodes = [self._nodes[row] for row in rows.tolist()]
