"""Text as a backbone's tokens, and back."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from espnet_geo.text import UNSPACED_LETTER

_TAG = re.compile(r"\u2581?(<.+>|\[.+\])")


class Tokens(ABC):
    unknown_id = -1  # for tokens that can spell any text
    spaces: tuple[str, ...]  # a token that starts with one of these starts a word

    @abstractmethod
    def encode(self, text: str) -> list[int]: ...

    @abstractmethod
    def names(self, ids: Sequence[int]) -> list[str]: ...

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str: ...

    @cached_property
    def separator(self) -> list[int]:
        """The tokens between two words; none where a word's first token holds the space."""
        one, two = map(self.encode, ("a", "a a"))
        return two[len(one) : -len(one)]

    def words(self, ids: Sequence[int]) -> Iterator[tuple[str, list[int]]]:
        """Each word, with the positions of the tokens that spell it."""
        groups: list[list[int]] = [[]]
        is_unspaced = UNSPACED_LETTER.search(self.decode(ids))
        for position, name in enumerate(self.names(ids)):
            # Where words are not spaced, each whole character counts as one.
            last = self.decode([ids[own] for own in groups[-1]])[-1:] if is_unspaced else ""
            if name.startswith(self.spaces) or UNSPACED_LETTER.match(last):
                groups.append([])
            if name not in self.spaces:
                groups[-1].append(position)
        for group in filter(None, groups):
            if word := self.decode([ids[position] for position in group]).strip():
                yield word, group


def case_of(token_list: Sequence[str]) -> Callable[[str], str]:
    """What brings a text to the tokens' letter case, if they have only one."""
    letters = "".join(token for token in token_list if not _TAG.fullmatch(token))
    if letters.isupper():
        return str.upper
    return str.lower if letters.islower() else str
