"""A Transformer decoder that attends to two encoders in turn, on ESPnet's blocks."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn


def add_second_attention(decoder: Any) -> None:
    """Turn a stock decoder into a dual one. `norm3` then precedes `multi_attn`."""
    for layer in decoder.decoders:
        layer.multi_attn, layer.norm4 = copy.deepcopy(layer.src_attn), copy.deepcopy(layer.norm3)
        for part in layer.multi_attn.modules():
            if isinstance(part, nn.Linear):
                part.reset_parameters()


def decode_all(decoder: Any, tokens: Tensor, memories: Sequence[Tensor], lengths: Tensor) -> Tensor:
    """The logits after each of (utterances, steps) tokens, over one memory or two."""
    steps, frames = (torch.arange(x.size(1), device=x.device) for x in (tokens, memories[0]))
    earlier, unpadded = (steps <= steps[:, None])[None], (frames < lengths[:, None])[:, None]
    x = decoder.embed(tokens)
    for layer in decoder.decoders:
        normed = layer.norm1(x)
        x = x + layer.dropout(layer.self_attn(normed, normed, normed, earlier))
        x = x + layer.dropout(layer.src_attn(layer.norm2(x), memories[0], memories[0], unpadded))
        if len(memories) == 2:
            x = x + layer.dropout(
                layer.multi_attn(layer.norm3(x), memories[1], memories[1], unpadded)
            )
        last_norm = layer.norm4 if len(memories) == 2 else layer.norm3
        x = x + layer.dropout(layer.feed_forward(last_norm(x)))
    logits: Tensor = decoder.output_layer(decoder.after_norm(x))
    return logits
