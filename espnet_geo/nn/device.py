"""Where a model runs, and in what precision."""

import logging

import psutil
import torch

from espnet_geo.errors import InputError, first_line
from espnet_geo.nn.cpu_features import HAS_BFLOAT16
from espnet_geo.nn.int8 import has_int8

AUTO = "auto"
PRECISIONS = (AUTO, "float32", "bfloat16", "int8")

log = logging.getLogger(__name__)


def device_for(ngpu: int) -> str:
    if ngpu > (present := torch.cuda.device_count() if ngpu else 0):
        raise InputError(f"--ngpu is {ngpu}, but torch sees {present} GPUs")
    if ngpu:
        _run_a_kernel()
    return "cuda" if ngpu else "cpu"


def _run_a_kernel() -> None:
    """torch counts a GPU that its build has no code for, or whose driver is too old for it."""
    try:
        (torch.ones(2, device="cuda") @ torch.ones(2, device="cuda")).item()
    except (RuntimeError, AssertionError) as error:  # the second from a build with no CUDA
        raise InputError(
            f"torch {torch.__version__} cannot use this GPU ({first_line(error)}); a V100, or a "
            "driver older than 580, needs the CUDA 12.6 build (cu126) of torch 2.14"
        ) from error


def fastest_precision(device: str) -> str:
    if (own := torch.device(device)).type == "cpu":
        return "int8" if has_int8() else "float32"
    return "bfloat16" if own.type == "cuda" and has_bfloat16(own) else "float32"


def dtype_for(precision: str, device: str) -> torch.dtype:
    """With int8, this is the type of all but the linear layers' products."""
    if precision not in PRECISIONS:
        raise InputError(f"dtype {precision} is not supported; use {', '.join(PRECISIONS)}")
    on_cpu = torch.device(device).type == "cpu"
    if precision == "int8" and not (on_cpu and has_int8()):
        raise InputError("int8 is for x86 CPUs with AVX2, and a torch that has it; use auto")
    if precision == "bfloat16" and on_cpu and not HAS_BFLOAT16:
        log.warning("This CPU has no bfloat16 arithmetic; int8 and float32 are faster.")
    is_narrow = precision == "bfloat16" or (precision == "int8" and HAS_BFLOAT16)
    return torch.bfloat16 if is_narrow else torch.float32


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return HAS_BFLOAT16


def batch_memory(device: torch.device, enough_for_cpu: int) -> int:
    """The bytes that one batch may take."""
    if device.type == "cuda":
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return (torch.cuda.mem_get_info(device)[0] + unused) // 4
    return min(enough_for_cpu, psutil.virtual_memory().available // 8)
