"""How many of the cores torch takes."""

from collections.abc import Iterator
from contextlib import contextmanager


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
