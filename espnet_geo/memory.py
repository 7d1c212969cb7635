"""Giving back the memory of a model that is no longer used."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

WORTH_BYTES = 100_000_000  # a collection takes half a second


@contextmanager
def releasing_memory() -> Iterator[None]:
    before = psutil.Process().memory_info().rss
    yield
    if psutil.Process().memory_info().rss - before > WORTH_BYTES:
        gc.collect()
        # glibc keeps what one thread has freed, and the next step's threads cannot use it.
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)
