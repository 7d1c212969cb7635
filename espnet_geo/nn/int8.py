"""Products with 8-bit weights, on an x86 CPU.

Each output has its scale, and so has each row of the input: batches change nothing.
"""

import warnings
from functools import cache
from typing import Any

import torch
from torch import Tensor

from espnet_geo.nn.cpu_features import USUAL_ROWS, cpu_has, multiplies

_MOST_INPUT = 126  # not 127, as bfloat16 may round a quotient up
_ZERO_POINT = 128
# torch has deprecated the only way to give FBGEMM its weights.
warnings.filterwarnings("ignore", module=__name__)


class Int8:
    def __init__(self, weight: Tensor, by_fbgemm: bool) -> None:
        """FBGEMM is faster than oneDNN for few rows, but takes only float32."""
        # Without VNNI, pairs of products are summed in 16 bits, which 8-bit weights would overflow.
        most, weight = 127 if cpu_has("avx512_vnni") else 63, weight.float()
        scales = torch.maximum(weight.amax(dim=1), -weight.amin(dim=1)).clamp(min=1e-12) / most
        zeros = torch.zeros(len(scales), dtype=torch.long)
        self._by_fbgemm = by_fbgemm
        if self._by_fbgemm:
            rounded = torch.quantize_per_channel(weight, scales, zeros, 0, torch.qint8)
            self._packed = torch.ops.quantized.linear_prepack(rounded, None)
        else:
            rounded = (weight / scales[:, None]).round_().to(torch.int8)
            packed = torch.ops.onednn.qlinear_prepack(rounded, [USUAL_ROWS, weight.size(1)])
            self._packed = packed, scales, zeros

    def __call__(self, x: Tensor, bias: Tensor | None) -> Tensor:
        # Positive floats are ordered as their bits are, and integers are compared far faster.
        bits = torch.int32 if x.dtype == torch.float32 else torch.int16
        largest = (scratch := x.abs()).view(bits).amax(dim=-1, keepdim=True).view(x.dtype)
        step = largest.clamp_(min=1e-12).div_(_MOST_INPUT)
        y: Tensor = self._product(torch.div(x, step, out=scratch))
        return y.mul_(step) if bias is None else torch.addcmul(bias, y, step, out=y)

    def _product(self, scaled: Tensor) -> Any:
        if self._by_fbgemm:
            product = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32
            return product(scaled, 1.0, _ZERO_POINT, self._packed)
        rounded = scaled.round_().to(torch.int8).view(torch.uint8).bitwise_xor_(_ZERO_POINT)
        return torch.ops.onednn.qlinear_pointwise(
            rounded, 1.0, _ZERO_POINT, *self._packed, None, 1.0, 0, scaled.dtype, "none", [], ""
        )


@cache
def has_int8(by_fbgemm: bool = False) -> bool:
    return cpu_has("avx2") and multiplies(lambda x, weight: Int8(weight, by_fbgemm)(x, None))
