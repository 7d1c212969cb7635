"""The keys and values that a decoder's attention reads."""

from functools import cache
from typing import Self

import torch
from torch import Tensor

from espnet_geo.nn.cpu_features import multiplies


class KeysValues:
    def __init__(self, keys: Tensor, values: Tensor) -> None:
        """Both are (utterances, heads, items, size)."""
        self._keys, self._values = keys, values

    @classmethod
    def stored(cls, keys: Tensor, values: Tensor) -> Self:
        """Laid out for reading at every step."""
        return cls(keys.contiguous(), values.contiguous())

    def scores(self, queries: Tensor) -> Tensor:
        """(utterances, heads, hypotheses, size) to (utterances, heads, hypotheses, items)."""
        # For a beam's few queries, torch's fused attention is no faster, and in bfloat16 slower.
        return queries @ self._keys.mT

    def mix(self, weights: Tensor) -> Tensor:
        return weights @ self._values

    def keep(self, rows: Tensor) -> None:
        self._keys, self._values = (own.index_select(0, rows) for own in (self._keys, self._values))


class ByteKeysValues(KeysValues):
    """In 8 bits, for a CPU: with a narrow beam, reading them is most of a step's time.

    A vector times a matrix is a weighted sum of rows, which FBGEMM's embedding bags compute.
    """

    def __init__(self, keys: Tensor, values: Tensor) -> None:
        count, heads = keys.shape[:2]
        self._matrices = torch.arange(count * heads, dtype=torch.int32).view(count, heads)
        self._keys, self._values = _as_bytes(keys.mT), _as_bytes(values)
        self._bags: dict[torch.Size, tuple[Tensor, Tensor]] = {}

    @classmethod
    def stored(cls, keys: Tensor, values: Tensor) -> Self:
        return cls(keys, values)

    def scores(self, queries: Tensor) -> Tensor:
        return self._times(queries, self._keys)

    def mix(self, weights: Tensor) -> Tensor:
        return self._times(weights, self._values)

    def keep(self, rows: Tensor) -> None:
        self._matrices, self._bags = self._matrices[rows], {}

    def _times(self, vectors: Tensor, table: Tensor) -> Tensor:
        if (shape := vectors.shape) not in self._bags:
            own_rows = torch.arange(shape[3], dtype=torch.int32)
            rows = (self._matrices[..., None, None] * shape[3] + own_rows).expand(shape).flatten()
            self._bags[shape] = rows, torch.arange(0, len(rows), shape[3], dtype=torch.int32)
        sums: Tensor = torch.ops.quantized.embedding_bag_byte_rowwise_offsets(
            table, *self._bags[shape], per_sample_weights=vectors.float().flatten()
        )
        return sums.view(*shape[:3], -1).to(vectors.dtype)


def _as_bytes(matrices: Tensor) -> Tensor:
    """All their rows, each with its own scale and offset."""
    rows = matrices.contiguous().float().flatten(0, 2)
    table: Tensor = torch.ops.quantized.embedding_bag_byte_prepack(rows)
    return table


@cache
def has_byte_tables() -> bool:
    def product(x: Tensor, weight: Tensor) -> Tensor:
        return ByteKeysValues(weight[None, None], weight[None, None]).scores(x[None, None])[0, 0]

    return multiplies(product)
