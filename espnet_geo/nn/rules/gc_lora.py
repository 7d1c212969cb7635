"""GC-LoRA: a Conformer's gated convolution over the rank channels, beside the plain update."""

from torch import Tensor, nn
from torch.nn import functional

from espnet_geo.errors import InputError
from espnet_geo.nn.rules.lora import Lora


class GcLora(Lora):
    mixes_frames = True
    usual_targets = ("attention_output",)

    def __init__(
        self, in_features: int, out_features: int, rank: int, kernel: int = 31, dropout: float = 0.1
    ) -> None:
        super().__init__(in_features, out_features, rank)
        if kernel < 1 or kernel % 2 == 0:
            raise InputError(f"GC-LoRA's kernel is {kernel}; give an odd number of frames")
        self.widen = nn.Linear(rank, 2 * rank)
        self.depthwise = nn.Conv1d(rank, rank, kernel, padding=kernel // 2, groups=rank)
        self.norm = nn.GroupNorm(1, rank)
        self.narrow = nn.Linear(rank, rank)
        self.dropout = nn.Dropout(dropout)

    def mix(self, hidden: Tensor, real: Tensor) -> Tensor:
        real = real[..., None]
        local = self.depthwise((functional.glu(self.widen(hidden)) * real).mT).mT
        # The group norm, with its statistics over the real frames alone.
        weights = real / (real.sum(dim=1, keepdim=True) * hidden.size(2))
        centred = local - (local * weights).sum(dim=(1, 2), keepdim=True)
        variance = (centred.square() * weights).sum(dim=(1, 2), keepdim=True)
        normed = centred * (variance + self.norm.eps).rsqrt() * self.norm.weight + self.norm.bias
        update: Tensor = self.dropout(self.narrow(functional.silu(normed)))
        return hidden + update * real
