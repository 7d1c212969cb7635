"""Progress bars that also read well in a file."""

import sys
from collections.abc import Iterable

from tqdm import tqdm


def progress[T](
    label: str, items: Iterable[T] | None = None, total: int | None = None
) -> "tqdm[T]":
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(items, f"  {label}", total, mininterval=interval, maxinterval=30, unit="", ncols=88)
