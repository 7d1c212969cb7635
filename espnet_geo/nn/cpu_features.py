"""What this CPU, and this release of torch, can compute."""

from collections.abc import Callable

import torch
from torch import Tensor


def cpu_has(*features: str) -> bool:
    return any(torch.cpu.get_capabilities().get(feature) for feature in features)


@torch.no_grad()
def multiplies(product: Callable[[Tensor, Tensor], Tensor]) -> bool:
    """Whether it gives about x @ weight.T. torch's private operators may change or go."""
    x, weight = torch.arange(32.0).cos().view(2, 16), torch.arange(256.0).sin().view(16, 16)
    try:
        return torch.allclose(product(x, weight), x @ weight.t(), atol=0.2)
    except (AttributeError, RuntimeError, TypeError):
        return False


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    y: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return y


def onednn_weight(weight: Tensor) -> Tensor:
    reordered: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, USUAL_ROWS)
    return reordered


USUAL_ROWS = 256
HAS_ONEDNN = cpu_has("avx2") and multiplies(lambda x, w: onednn_linear(x, onednn_weight(w)))
HAS_AVX512 = cpu_has("avx512_f")
HAS_BFLOAT16 = HAS_ONEDNN and cpu_has("avx512_bf16", "amx_bf16")
