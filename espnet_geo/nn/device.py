"""Where a model runs, and in what precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from espnet_geo.errors import InputError

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}


def device_for(ngpu: int) -> str:
    if ngpu > (present := torch.cuda.device_count() if ngpu else 0):
        raise InputError(f"--ngpu is {ngpu}, but torch sees {present} GPUs")
    return "cuda" if ngpu else "cpu"


def dtype_named(name: str) -> torch.dtype:
    if name not in DTYPES:
        raise InputError(f"dtype {name} is not supported; use {' or '.join(DTYPES)}")
    return DTYPES[name]


@contextmanager
def cores_shared_by(jobs: int) -> Iterator[None]:
    """Threads started in the block each take their share of torch's cores."""
    cores = torch.get_num_threads()
    torch.set_num_threads(max(1, cores // jobs))
    try:
        yield
    finally:
        torch.set_num_threads(cores)
