"""Grouping and sampling of any items."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import accumulate


def group_by[T, K: Hashable](items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def leading[T](items: Sequence[T], seconds: Callable[[T], float], wanted: float) -> Sequence[T]:
    """The first items, as many as last `wanted` seconds together."""
    return items[: bisect_left(list(accumulate(map(seconds, items))), wanted) + 1]
