"""Quicker forward passes for some of ESPnet's layers, with the same weights and results.

They go only into per-call views: ESPnet's own classes stay as they are.
"""

import io
from collections.abc import Mapping
from contextlib import redirect_stderr
from itertools import product
from typing import Any

import torch
from espnet2.legacy.nets.pytorch_backend.conformer.convolution import ConvolutionModule
from espnet2.legacy.nets.pytorch_backend.conformer.swish import Swish
from torch import Tensor, nn
from torch.nn import functional

from espnet_geo.nn.cpu_kernels import OneDnnLinear, attend_head, linear, packed_linear, suits_onednn

# On import, ESPnet prints a failure about Flash Attention, which nothing here needs.
with redirect_stderr(io.StringIO()):
    from espnet2.legacy.nets.pytorch_backend.transformer import attention

# From here on, attention is quicker a head at a time.
LONG_FRAMES = 200
FAST_ENCODERS = ("conformer", "transformer", "e_branchformer")
FAST_INPUT_LAYERS = ("conv2d", "conv2d1", "conv2d2", "conv2d6", "conv2d8")


def has_fast_encoder(config: Mapping[str, Any]) -> bool:
    settings = config.get("encoder_conf")
    input_layer = settings.get("input_layer", "conv2d") if isinstance(settings, dict) else "conv2d"
    is_alone = not (config.get("preencoder") or config.get("postencoder"))
    return config.get("encoder") in FAST_ENCODERS and input_layer in FAST_INPUT_LAYERS and is_alone


class _Swish(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return functional.silu(x, inplace=not x.requires_grad)


class _ChannelsLast(nn.Sequential):
    """The subsampling's convolutions, which are fastest with the channels innermost."""

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(memory_format=torch.channels_last)
        for layer in self:
            x = layer(x)
        return x


class _Convolution(nn.Module):
    """Keeps the channels innermost throughout, where ESPnet transposes to and fro."""

    def forward(self: Any, x: Tensor, mask_pad: Tensor) -> Tensor:
        first, depthwise, last = self.pointwise_conv1, self.depthwise_conv, self.pointwise_conv2
        x = functional.glu(packed_linear(first, x)) * mask_pad.mT
        # (utterances, channels, 1, frames)
        x = functional.conv2d(
            x[:, None].permute(0, 3, 1, 2),
            depthwise.weight[:, :, None],
            depthwise.bias,
            padding=(0, *depthwise.padding),
            groups=depthwise.groups,
        )
        frames = x.permute(0, 2, 3, 1)[:, 0]
        x = self.activation(self.norm(frames.flatten(0, 1))).view(frames.shape)
        return packed_linear(last, x)


def _by_head(
    q: Tensor, k: Tensor, v: Tensor, to_positions: Tensor, positions: Tensor, lengths: Tensor
) -> Tensor:
    count, heads, frames, size = q.shape
    mixed = q.new_empty(count, frames, heads, size)
    for (row, real), head in product(enumerate(lengths.tolist()), range(heads)):
        scores = linear(to_positions[row, head].contiguous(), positions[head])
        bias = scores.as_strided((frames, real), (2 * frames - 2, 1), frames - 1)
        keys, values = k[row, head, :real], v[row, head, :real]
        mixed[row, :, head] = attend_head(q[row, head], keys, values, bias)
    return mixed.flatten(2)


class _RelativeAttention(attention.RelPositionMultiHeadedAttention):  # type: ignore[misc]
    """Reads the positional scores through strides, where ESPnet pads and copies them."""

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, pos_emb: Tensor, mask: Tensor
    ) -> Tensor:
        q, k, v = self.forward_qkv(query, key, value)  # (utterances, heads, frames, d_k)
        count, _, frames, _ = q.shape
        positions = self.linear_pos(pos_emb).view(-1, self.h, self.d_k).permute(1, 2, 0)
        scaled = (q + self.pos_bias_v[:, None]) * self.d_k**-0.5
        if frames >= LONG_FRAMES and suits_onednn(q):
            q = (q + self.pos_bias_u[:, None]) * self.d_k**-0.5
            by_head = _by_head(q, k, v, scaled, positions.mT.contiguous(), mask.sum(dim=2)[:, 0])
            return self.linear_out(by_head)  # type: ignore[no-any-return]
        # (heads, utterances * frames, 2 * frames - 1); query i sees key j at frames - 1 - i + j.
        scores = scaled.transpose(0, 1).flatten(1, 2) @ positions
        head, row, _ = scores.stride()
        shape, strides = (count, self.h, frames, frames), (frames * row, head, row - 1, 1)
        bias = scores.as_strided(shape, strides, frames - 1)
        bias = torch.where(mask[:, None], bias, -torch.inf)
        q, dropout = q + self.pos_bias_u[:, None], self.dropout.p if self.training else 0.0
        mixed = functional.scaled_dot_product_attention(q, k, v, bias, dropout)
        output: Tensor = self.linear_out(mixed.transpose(1, 2).flatten(2))
        return output


_FASTER: dict[type, type] = {
    nn.Linear: OneDnnLinear,
    Swish: _Swish,
    ConvolutionModule: _Convolution,
    attention.RelPositionMultiHeadedAttention: _RelativeAttention,
}


def with_fast_products[M: nn.Module](own_view: M) -> M:
    """Only the linear layers, which any model calls alike."""
    for module in own_view.modules():
        if type(module) is nn.Linear:
            module.__class__ = OneDnnLinear
    return own_view


def with_fast_layers[M: nn.Module](own_view: M) -> M:
    for module in own_view.modules():
        if type(module) in _FASTER and not getattr(module, "zero_triu", False):
            module.__class__ = _FASTER[type(module)]
        elif type(module).__name__.startswith("Conv2dSubsampling"):
            module.conv.__class__ = _ChannelsLast
    return own_view


def log_mel(frontend: Any, speech: Tensor) -> Tensor:
    """Of one utterance. Given its length, ESPnet builds masks whose size is that one's square."""
    spectrum, _ = frontend.stft(speech[None])
    features: Tensor = frontend.logmel(spectrum[..., 0] ** 2 + spectrum[..., 1] ** 2)[0][0]
    return features


def move_position_tables(model: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    """They are no buffers. ESPnet moves them on first use, which in a view would be every use."""
    for module in model.modules():
        if isinstance(table := vars(module).get("pe"), Tensor):
            module.pe = table.to(device, dtype)
