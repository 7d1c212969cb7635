"""When the allocator keeps freed memory, and when it gives it back."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

WORTH_BYTES = 100_000_000  # a collection takes half a second
_IS_GLIBC = platform.libc_ver()[0] == "glibc"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def reuse_freed_memory() -> None:
    """glibc would return each layer's activations to the system, and fault them in again."""
    if _IS_GLIBC:
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it takes
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def release_freed_memory() -> None:
    """glibc keeps what one thread has freed, and other threads cannot use it."""
    if _IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def releasing_memory() -> Iterator[None]:
    before = psutil.Process().memory_info().rss
    yield
    if psutil.Process().memory_info().rss - before > WORTH_BYTES:
        gc.collect()
        release_freed_memory()
