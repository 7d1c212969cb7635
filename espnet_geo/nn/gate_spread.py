"""How far a set of adapters depends on the place."""

import torch
from torch import Tensor

from espnet_geo.nn.adapters import Adapters


@torch.no_grad()
def gate_spread(adapters: Adapters, coords: Tensor) -> dict[str, float]:
    """Over the places at `coords`, as means over the layers.

    `gates` is a gate's standard deviation as a share of its mean. `update` is the root mean
    square distance of a place's weight update from the mean update, as a share of that one's
    norm. `components` is how many rank channels are in use, as the gates' perplexity.
    """
    layers = []
    for (_, factors), gates in zip(adapters.factors(), adapters.gates(coords), strict=True):
        assert gates is not None
        gates = gates.double().clamp(min=1e-12)
        mean, shares = gates.mean(dim=0), gates / gates.sum(dim=1, keepdim=True)
        # |B diag(g) A|^2 is a quadratic form in g.
        form = ((factors.up.t() @ factors.up) * (factors.down @ factors.down.t())).double()
        off_mean = (((gates - mean) @ form) * (gates - mean)).sum(dim=1).mean()
        variation = (gates.std(dim=0, correction=0) / mean).mean()
        distance = (off_mean / (mean @ form @ mean).clamp(min=1e-30)).sqrt()
        perplexity = torch.special.entr(shares).sum(dim=1).exp().mean()
        layers.append([variation, distance, perplexity])
    means = torch.tensor(layers).mean(dim=0).tolist()
    return dict(zip(("gates", "update", "components"), means, strict=True))
