"""Progress bars that also read well in a file."""

import sys
from collections.abc import Iterable

from tqdm import tqdm


def progress[T](
    label: str, items: Iterable[T] | None = None, total: int | None = None
) -> "tqdm[T]":
    stream = sys.__stderr__  # training sends sys.stderr to a log
    interval = 0.2 if stream and stream.isatty() else 30
    return tqdm(items, f"  {label}", total, file=stream, mininterval=interval, maxinterval=30, unit="", ncols=88)
