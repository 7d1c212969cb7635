"""The update that all adapters share: y = W x + B diag(g) A x."""

import torch
from torch import Tensor, nn


class LowRank(nn.Module):
    """The factors for one linear layer. A rule subclasses this to set their start and the gate."""

    needs_place = False

    def __init__(self, in_features: int, out_features: int, rank: int) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.empty(rank, in_features))  # A
        self.up = nn.Parameter(torch.empty(out_features, rank))  # B

    def gate(self, coords: Tensor | None) -> Tensor | None:
        """(utterances, rank), from coordinates (utterances, 2). None means g = 1."""
        return None

    def penalties(self, gate: Tensor | None) -> dict[str, Tensor]:
        """Regularisers by name, unweighted."""
        return {}


class AdaptedLinear(nn.Module):
    """A frozen layer with its update, for one batch: row i of the input takes row i of the gate."""

    def __init__(self, base: nn.Linear, factors: LowRank, gate: Tensor | None) -> None:
        super().__init__()
        self.base = base
        self.down, self.up = factors.down, factors.up
        self.gate = gate

    def forward(self, x: Tensor) -> Tensor:
        """x is (utterances, frames or hypotheses, features)."""
        hidden = nn.functional.linear(x, self.down)
        if self.gate is not None:
            hidden = (hidden * self.gate[:, None]).to(hidden.dtype)
        y: Tensor = self.base(x.flatten(0, -2))
        # Adding in place saves a pass over the widest tensor of the block.
        y.addmm_(hidden.flatten(0, -2), self.up.t().to(y.dtype))
        return y.view(*x.shape[:-1], -1)


def keep_rows(bound: nn.Module, rows: Tensor) -> None:
    """Make the gates of a bound view follow a batch that sheds rows."""
    for module in bound.modules():
        if isinstance(module, AdaptedLinear) and module.gate is not None:
            module.gate = module.gate[rows]
