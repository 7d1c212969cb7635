"""Progress bars that also read well in a file."""

import sys
from collections.abc import Iterable

from tqdm import tqdm


def progress[T](label: str, items: Iterable[T], total: int | None = None) -> "tqdm[T]":
    stream = sys.__stderr__  # training sends sys.stderr to a log
    seconds = 0.2 if stream and stream.isatty() else 30
    layout = "  {desc}: {percentage:3.0f}% {n_fmt}/{total_fmt} [{elapsed}, {remaining} left]"
    return tqdm(
        items, label, total, file=stream, mininterval=seconds, maxinterval=30, bar_format=layout
    )
