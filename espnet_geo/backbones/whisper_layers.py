"""Quicker forward passes for Whisper's layers. They go only into per-call views."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from espnet_geo.nn.cpu_kernels import OneDnnLinear, attend_head, suits_onednn
from espnet_geo.nn.merging import group_means, like_neighbours

# After this many blocks, this share of the frames is kept.
MERGED_AFTER, KEPT_SHARE = 2, 0.7


class _EncoderAttention(nn.Module):
    """Its mask is a term for each key, or None."""

    def forward(
        self: Any, hidden_states: Tensor, attention_mask: Tensor | None = None, **_: Any
    ) -> tuple[Tensor, None]:
        projections = (self.q_proj, self.k_proj, self.v_proj)
        q, k, v = (p(hidden_states).unflatten(2, (self.num_heads, -1)) for p in projections)
        self.keys, rows = k.flatten(2), []
        for utterance in zip(q * self.scaling, k, v, strict=True):
            heads = zip(*(x.unbind(1) for x in utterance), strict=True)
            mixed = [attend_head(query, key, value, attention_mask) for query, key, value in heads]
            rows.append(torch.cat(mixed, dim=1))
        return self.out_proj(torch.stack(rows)), None


def with_fast_layers(own_view: Any) -> Any:
    uses_onednn = suits_onednn(own_view.layer_norm.weight)
    for module in own_view.modules():
        if type(module) is nn.Linear:
            module.__class__ = OneDnnLinear
        elif type(module).__name__ == "WhisperEncoderLayer":
            # In mixed-precision training too, a head at a time takes half as long.
            if uses_onednn or torch.is_autocast_enabled("cpu"):
                module.self_attn.__class__ = _EncoderAttention
            if uses_onednn:
                del module.activation_fn
                module.activation_fn = torch.ops.aten.gelu_  # in place
    return own_view


def block_outputs(encoder: Any, mel: Tensor, count: int) -> Iterator[Tensor]:
    """Those of the first `count` blocks, each (1, frames, width), from (bins, features)."""
    x = functional.gelu(encoder.conv1(mel[None].to(encoder.conv1.weight.dtype)))
    x = functional.gelu(encoder.conv2(x)).mT.contiguous()
    x = x + encoder.embed_positions.weight[: x.size(1)]
    for layer in encoder.layers[:count]:
        yield (x := layer(x, None))


def encode_merged(encoder: Any, mel: Tensor) -> Tensor:
    """Nearly the encoder's output, (frames, width). A merged frame stands for all its parts."""
    *_, x = block_outputs(encoder, mel, MERGED_AFTER)
    keys = encoder.layers[MERGED_AFTER - 1].self_attn.keys[0]
    groups = like_neighbours(keys, round(KEPT_SHARE * len(keys)))
    x, log_sizes = group_means(x[0], groups)[None].to(x.dtype), groups.bincount().log().to(x.dtype)
    for layer in encoder.layers[MERGED_AFTER:]:
        x = layer(x, log_sizes)
    encoded: Tensor = encoder.layer_norm(x)[0, groups]
    return encoded
