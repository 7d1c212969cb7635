"""Grouping, sampling and flattening of any items."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any


def group_by[T, K: Hashable](items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def leading[T](items: Sequence[T], seconds: Callable[[T], float], wanted: float) -> Sequence[T]:
    """The first items, as many as last `wanted` seconds together."""
    return items[: bisect_left(list(accumulate(map(seconds, items))), wanted) + 1]


def flattened(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The leaves, by their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        name = f"{prefix}{key}"
        flat |= flattened(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat
