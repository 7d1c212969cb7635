"""How many of the cores torch takes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

LEAST_WATCHED_SECONDS = 1.0


@contextmanager
def torch_threads(most: int | None = None, shared_by: int = 1) -> Iterator[None]:
    """Limit torch's threads. Each of `shared_by` threads started in the block takes a share."""
    import torch

    cores = torch.get_num_threads()
    torch.set_num_threads(max(1, min(cores // shared_by, most or cores)))
    try:
        yield
    finally:
        torch.set_num_threads(cores)


class FreeCores:
    """Counts the cores that other programs have left idle of late."""

    def __init__(self) -> None:
        self._count, self._last = psutil.cpu_count() or 1, self._clocks()

    @staticmethod
    def _clocks() -> tuple[float, float]:
        """The time, and the CPU time that other programs have taken."""
        taken = psutil.cpu_times()
        return time.monotonic(), taken.user + taken.system - time.process_time()

    def count(self) -> int:
        if time.monotonic() - self._last[0] >= LEAST_WATCHED_SECONDS:
            (then, taken_then), self._last = self._last, self._clocks()
            busy = (self._last[1] - taken_then) / (self._last[0] - then)
            self._count = max(1, round((psutil.cpu_count() or 1) - busy))
        return self._count
