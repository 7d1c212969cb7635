"""Giving back the memory of a model that is no longer used."""

import ctypes
import gc
import platform


def release_memory() -> None:
    gc.collect()
    # glibc keeps what one thread has freed, and the next step's threads cannot use it.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
