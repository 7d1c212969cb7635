"""Matrix products and attention on a CPU.

torch's own float32 product is MKL's, which reaches under half of what oneDNN does on AMD's cores.
These are the oneDNN operators that torch.compile emits.
"""

import os
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from espnet_geo.memory import reuse_freed_memory

# oneDNN and torch each keep a kernel for 1,024 shapes, and every length of speech is another: an
# hour would cost half a GB. Both read these on first use.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")
os.environ.setdefault("LRU_CACHE_CAPACITY", "32")
reuse_freed_memory()

_USUAL_ROWS = 256


def cpu_has(*features: str) -> bool:
    return any(torch.cpu.get_capabilities().get(feature) for feature in features)


_HAS_ONEDNN = torch.backends.mkldnn.is_available() and cpu_has("avx2")
HAS_BFLOAT16 = _HAS_ONEDNN and cpu_has("avx512_bf16", "amx_bf16")


def suits_onednn(x: Tensor) -> bool:
    """Those operators have no gradient, and autocast does not know them."""
    known = x.dtype == torch.float32 or (x.dtype == torch.bfloat16 and HAS_BFLOAT16)
    is_plain = not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
    return _HAS_ONEDNN and x.is_cpu and known and is_plain


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not suits_onednn(x):
        return functional.linear(x, weight, bias)
    y: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return y


class Int8(NamedTuple):
    """Each output has its scale, and so has each row of the input: batches change nothing."""

    packed: Tensor
    scales: Tensor
    zeros: Tensor

    @classmethod
    def of(cls, weight: Tensor) -> "Int8":
        # Without VNNI, pairs of products are summed in 16 bits, which 8-bit weights would overflow.
        most = 127 if cpu_has("avx512_vnni", "avx_vnni") else 63
        scales = weight.float().abs().amax(dim=1).clamp(min=1e-12) / most
        rounded = (weight / scales[:, None]).round().to(torch.int8)
        packed = torch.ops.onednn.qlinear_prepack(rounded, [_USUAL_ROWS, weight.size(1)])
        return cls(packed, scales, torch.zeros(len(scales), dtype=torch.long))

    def __call__(self, x: Tensor, bias: Tensor | None) -> Tensor:
        # Positive floats are ordered as their bits are, and integers are compared far faster.
        bits = torch.int32 if x.dtype == torch.float32 else torch.int16
        largest = (scaled := x.abs()).view(bits).amax(dim=-1, keepdim=True).view(x.dtype)
        step = largest.clamp_(min=1e-12).div_(126)  # bfloat16 may round a quotient up
        rounded = torch.div(x, step, out=scaled).round_().to(torch.int8).view(torch.uint8)
        rounded.bitwise_xor_(128)  # adds the zero point
        y: Tensor = torch.ops.onednn.qlinear_pointwise(
            rounded, 1.0, 128, *self, None, 1.0, 0, x.dtype, "none", [], ""
        )
        return y.mul_(step) if bias is None else torch.addcmul(bias, y, step, out=y)


def packed_linear(layer: Any, x: Tensor) -> Tensor:
    """With the copy of its weight that `prepack_weight` gave the layer, if it has one."""
    packed, bias = vars(layer).get("packed"), layer._parameters.get("bias")
    weight = packed.weight if packed else layer.weight
    return weight(x, bias) if isinstance(weight, Int8) else linear(x, weight, bias)


class OneDnnLinear(nn.Linear):
    """For a view of a model."""

    def forward(self, x: Tensor) -> Tensor:
        return packed_linear(self, x)


class Packed:
    """A second copy of a weight. oneDNN's form cannot be copied or pickled, so it is made anew."""

    @torch.no_grad()
    def __init__(self, weight: Tensor, int8: bool) -> None:
        self._arguments = weight, int8
        reorder = torch.ops.mkldnn._reorder_linear_weight
        self.weight: Tensor | Int8 = Int8.of(weight) if int8 else reorder(weight, _USUAL_ROWS)

    def __reduce__(self) -> tuple[Any, ...]:
        return Packed, self._arguments


@torch.no_grad()
def prepack_weight(layer: Any, int8: bool, has_few_rows: bool) -> None:
    """Give the layer a second copy of its weight, where one is quicker."""
    is_quicker = int8 or (has_few_rows and suits_onednn(layer.weight))
    layer.packed = Packed(layer.weight, int8) if is_quicker else None


def rows_at(tensor: Tensor, index: Tensor) -> Tensor:
    """tensor[n, index[n, k]] for all n and k: what take_along_dim gives, several times faster."""
    offsets = torch.arange(len(index), device=index.device)[:, None] * tensor.size(1)
    chosen = tensor.flatten(0, 1).index_select(0, (index + offsets).flatten())
    return chosen.view(*index.shape, *tensor.shape[2:])


def attend_head(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None) -> Tensor:
    """One head of one utterance, with the query scaled. On long inputs this beats torch's own."""
    scores = linear(query.contiguous(), key.contiguous())
    scores = scores if bias is None else scores.add_(bias)
    scores = torch.softmax(scores, dim=1, out=None if scores.requires_grad else scores)
    return linear(scores, value.t().contiguous())
