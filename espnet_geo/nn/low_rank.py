"""The update that all adapters share: y = W x + scale B diag(g) mix(A x)."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from espnet_geo.geo.bounds import Bounds
from espnet_geo.geo.places import Place
from espnet_geo.nn.cpu_kernels import add_linear, linear


class LowRank(nn.Module):
    """The factors for one linear layer. A rule subclasses this, and overrides what differs."""

    needs_place = False
    mixes_frames = False
    by_region = False  # a region's label tells it all that a place would
    usual_targets: tuple[str, ...] = ()  # by default the backbone's

    def __init__(self, in_features: int, out_features: int, rank: int) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.empty(rank, in_features))  # A
        self.up = nn.Parameter(torch.empty(out_features, rank))  # B

    @classmethod
    def options_for(cls, regions: Mapping[Place, str], bounds: Bounds) -> dict[str, Any]:
        """Further arguments of the constructor, from the training places."""
        return {}

    def gate(self, coords: Tensor | None) -> Tensor | None:
        """(utterances, rank), from coordinates (utterances, 2). None means g = 1."""
        return None

    def mix(self, hidden: Tensor, real: Tensor) -> Tensor:
        """With `mixes_frames`: (utterances, frames, rank), and which frames are no padding."""
        raise NotImplementedError

    def penalties(self, gate: Tensor | None) -> dict[str, Tensor]:
        """Regularisers by name, unweighted."""
        return {}


class AdaptedLinear(nn.Module):
    """A frozen layer with its update, for one batch: row i of the input takes row i of the gate."""

    lengths: Tensor

    def __init__(
        self, base: nn.Linear, factors: LowRank, gate: Tensor | None, scale: float
    ) -> None:
        super().__init__()
        self.base = base
        self.down, self.up = factors.down, factors.up
        self.gate, self._scale = gate, scale
        self._mix = factors.mix if factors.mixes_frames else None

    def forward(self, x: Tensor) -> Tensor:
        """x is (utterances, frames or hypotheses, features), or has those in other groups."""
        hidden = linear(x, self.down)
        if self._mix:
            real = torch.arange(x.size(1), device=x.device) < self.lengths[:, None]
            hidden = self._mix(hidden.float(), real).to(hidden.dtype)
        if self.gate is not None:
            gated = hidden.reshape(len(self.gate), -1, hidden.size(-1)) * self.gate[:, None]
            hidden = gated.view(hidden.shape).to(hidden.dtype)
        if self._scale != 1:
            hidden = hidden * self._scale
        return add_linear(self.base(x), hidden, self.up)


def _adapted(bound: nn.Module) -> Iterator[AdaptedLinear]:
    return (module for module in bound.modules() if isinstance(module, AdaptedLinear))


def mixes_frames(bound: nn.Module) -> bool:
    return any(layer._mix for layer in _adapted(bound))


def set_lengths(bound: nn.Module, lengths: Tensor) -> None:
    """Let the adapters of a bound encoder know where each utterance's padding starts."""
    for layer in _adapted(bound):
        layer.lengths = lengths


def keep_rows(bound: nn.Module, rows: Tensor) -> None:
    """Make the gates of a bound view follow a batch that sheds rows."""
    for layer in _adapted(bound):
        if layer.gate is not None:
            layer.gate = layer.gate[rows]
