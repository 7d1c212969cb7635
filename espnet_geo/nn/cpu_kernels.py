"""Matrix products and attention on a CPU.

torch's own float32 product is MKL's, which leaves AVX-512 unused on AMD's cores. There it reaches
under half of what oneDNN does, through the operators that torch.compile emits.
"""

import os
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from espnet_geo.memory import reuse_freed_memory
from espnet_geo.nn.cpu_features import (
    HAS_AVX512,
    HAS_BFLOAT16,
    HAS_ONEDNN,
    onednn_linear,
    onednn_weight,
)
from espnet_geo.nn.int8 import Int8, has_int8

# oneDNN and torch each keep a kernel for 1,024 shapes, and every length of speech is another: an
# hour would cost half a GB. Both read these on first use.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")
os.environ.setdefault("LRU_CACHE_CAPACITY", "32")
reuse_freed_memory()

LEAST_ONEDNN_PRODUCTS = 1_000_000  # a call costs 50 µs more than one to MKL


def suits_onednn(x: Tensor) -> bool:
    """Those operators have no gradient, and autocast does not know them."""
    known = x.dtype == torch.float32 or (x.dtype == torch.bfloat16 and HAS_BFLOAT16)
    is_plain = not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
    return HAS_ONEDNN and x.is_cpu and known and is_plain


def _gains_from_onednn(x: Tensor, weight: Tensor) -> bool:
    if not suits_onednn(x):
        return False
    if weight.is_mkldnn or x.dtype != torch.float32:
        return True
    return HAS_AVX512 and x.numel() * len(weight) >= LEAST_ONEDNN_PRODUCTS


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not _gains_from_onednn(x, weight):
        return functional.linear(x, weight, bias)
    return onednn_linear(x, weight, bias)


def add_linear(y: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """y plus the product. Without gradients, y itself may be changed."""
    if suits_onednn(x) and not _gains_from_onednn(x, weight) and y.is_contiguous():
        y.view(-1, len(weight)).addmm_(x.flatten(0, -2), weight.t())
        return y
    return linear(x, weight).add_(y)


def packed_linear(layer: Any, x: Tensor) -> Tensor:
    """A linear layer or a pointwise convolution, with any weight that `prepack_weight` gave it."""
    packed, bias = vars(layer).get("packed"), layer._parameters.get("bias")
    weight = packed.weight if packed else layer.weight.flatten(1)
    return weight(x, bias) if isinstance(weight, Int8) else linear(x, weight, bias)


class OneDnnLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return packed_linear(self, x)


class Packed:
    """A second copy of a weight. oneDNN's form cannot be copied or pickled, so it is made anew."""

    @torch.no_grad()
    def __init__(self, weight: Tensor, int8: bool, by_fbgemm: bool) -> None:
        self._arguments = weight, int8, by_fbgemm
        self.weight = Int8(weight, by_fbgemm) if int8 else onednn_weight(weight)

    def __reduce__(self) -> tuple[Any, ...]:
        return Packed, self._arguments


@torch.no_grad()
def prepack_weight(layer: Any, int8: bool, has_few_rows: bool, dtype: torch.dtype) -> None:
    """Give the layer a second copy of its weight, where one is quicker. `dtype` is its input's."""
    is_quicker = int8 or (has_few_rows and suits_onednn(layer.weight))
    by_fbgemm = int8 and has_few_rows and dtype == torch.float32 and has_int8(by_fbgemm=True)
    layer.packed = Packed(layer.weight.flatten(1), int8, by_fbgemm) if is_quicker else None


def rows_at(tensor: Tensor, index: Tensor) -> Tensor:
    """tensor[n, index[n, k]] for all n and k: what take_along_dim gives, several times faster."""
    offsets = torch.arange(len(index), device=index.device)[:, None] * tensor.size(1)
    chosen = tensor.flatten(0, 1).index_select(0, (index + offsets).flatten())
    return chosen.view(*index.shape, *tensor.shape[2:])


def attend_head(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None) -> Tensor:
    """One head of one utterance, with the query scaled. On long inputs this beats torch's own."""
    if bias is None or bias.ndim == 1:  # one for each key, which the product adds at no cost
        scores = linear(query.contiguous(), key.contiguous(), bias)
    else:
        scores = linear(query.contiguous(), key.contiguous()).add_(bias)
    scores = torch.softmax(scores, dim=1, out=None if scores.requires_grad else scores)
    return linear(scores, value.t().contiguous())


def attend(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, is_causal: bool
) -> Tensor:
    """(utterances, items, heads, size) to (utterances, items, width), with a bias for each key."""
    is_mixed = query.is_cpu and torch.is_autocast_enabled("cpu")
    if is_causal or not (is_mixed or (suits_onednn(query) and HAS_AVX512)):
        q, k, v = (own.transpose(1, 2) for own in (query, key, value))
        mask = None if bias is None else bias[None]
        mixed = functional.scaled_dot_product_attention(q, k, v, mask, is_causal=is_causal)
        return mixed.transpose(1, 2).flatten(2)
    rows = []
    for utterance in zip(query * query.size(3) ** -0.5, key, value, strict=True):
        heads = zip(*(own.unbind(1) for own in utterance), strict=True)
        rows.append(torch.cat([attend_head(q, k, v, bias) for q, k, v in heads], dim=1))
    return torch.stack(rows)
