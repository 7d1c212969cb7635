"""Whisper's layers, under the names that they have in the checkpoints of transformers.

Importing that library's own takes longer than transcribing a minute with Whisper-base.
"""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from espnet_geo.nn.cpu_kernels import OneDnnLinear, attend
from espnet_geo.nn.merging import group_means, like_neighbours

# After this many blocks, this share of the frames is kept.
MERGED_AFTER, KEPT_SHARE = 2, 0.7


class Sizes(NamedTuple):
    """The keys of config.json, with the defaults of transformers."""

    vocab_size: int = 51865
    num_mel_bins: int = 80
    d_model: int = 384
    encoder_layers: int = 4
    encoder_attention_heads: int = 6
    encoder_ffn_dim: int = 1536
    decoder_layers: int = 4
    decoder_attention_heads: int = 6
    decoder_ffn_dim: int = 1536
    max_source_positions: int = 1500
    max_target_positions: int = 448


def _table(rows: int, width: int) -> nn.Embedding:
    """Not initialised, as on the meta device that would import torch's compiler."""
    return nn.Embedding(rows, width, _weight=torch.empty(rows, width))


def _gelu(x: Tensor) -> Tensor:
    result: Tensor = functional.gelu(x) if x.requires_grad else torch.ops.aten.gelu_(x)
    return result


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"a width of {width} cannot have {heads} heads")
        self.heads = heads
        self.k_proj = OneDnnLinear(width, width, bias=False)
        self.v_proj, self.q_proj, self.out_proj = (OneDnnLinear(width, width) for _ in range(3))

    def forward(
        self, x: Tensor, memory: Tensor, bias: Tensor | None = None, is_causal: bool = False
    ) -> Tensor:
        """`bias` is a term for each frame of the memory."""
        projected = self.q_proj(x), self.k_proj(memory), self.v_proj(memory)
        query, key, value = (own.unflatten(2, (self.heads, -1)) for own in projected)
        mixed: Tensor = self.out_proj(attend(query, key, value, bias, is_causal))
        return mixed


class Block(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int, is_decoder: bool) -> None:
        super().__init__()
        self.self_attn, self.self_attn_layer_norm = Attention(width, heads), nn.LayerNorm(width)
        if is_decoder:
            self.encoder_attn = Attention(width, heads)
            self.encoder_attn_layer_norm = nn.LayerNorm(width)
        self.fc1, self.fc2 = OneDnnLinear(width, hidden), OneDnnLinear(hidden, width)
        self.final_layer_norm = nn.LayerNorm(width)

    def feed_forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.fc2(_gelu(self.fc1(x)))
        return y

    def forward(
        self, x: Tensor, encoded: Tensor | None = None, bias: Tensor | None = None
    ) -> Tensor:
        """(utterances, items, width). A decoder's block is given the encoder's output."""
        normed = self.self_attn_layer_norm(x)
        x = x + self.self_attn(normed, normed, bias, is_causal=encoded is not None)
        if encoded is not None:
            x = x + self.encoder_attn(self.encoder_attn_layer_norm(x), encoded)
        return self.feed_forward(self.final_layer_norm(x)).add(x)


class Encoder(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        width = sizes.d_model
        self.conv1 = nn.Conv1d(sizes.num_mel_bins, width, kernel_size=3, padding=1)
        self.conv2 = nn.Conv1d(width, width, kernel_size=3, stride=2, padding=1)
        self.embed_positions = _table(sizes.max_source_positions, width)
        shape = width, sizes.encoder_attention_heads, sizes.encoder_ffn_dim
        self.layers = nn.ModuleList(Block(*shape, False) for _ in range(sizes.encoder_layers))
        self.layer_norm = nn.LayerNorm(width)

    def embed(self, mels: Tensor) -> Tensor:
        """(utterances, bins, features) to (utterances, frames, width)."""
        x = _gelu(self.conv1(mels.to(self.conv1.weight.dtype)))
        x = _gelu(self.conv2(x)).mT.contiguous()
        return x + self.embed_positions.weight[: x.size(1)]

    def forward(self, mels: Tensor, last_block: int | None = None) -> Tensor:
        x = self.embed(mels)
        for block in self.layers[:last_block]:
            x = block(x)
        encoded: Tensor = self.layer_norm(x)
        return encoded

    def merged(self, mel: Tensor) -> Tensor:
        """Nearly one utterance's output, (frames, width). A merged frame stands for its parts."""
        x = self.embed(mel[None])
        for block in self.layers[:MERGED_AFTER]:
            x, before = block(x), x
        last = cast(Block, block)
        keys = last.self_attn.k_proj(last.self_attn_layer_norm(before))[0]
        groups = like_neighbours(keys, round(KEPT_SHARE * len(keys)))
        x, log_sizes = group_means(x[0], groups)[None].to(x), groups.bincount().log().to(x)
        for block in self.layers[MERGED_AFTER:]:
            x = block(x, bias=log_sizes)
        encoded: Tensor = self.layer_norm(x)[0, groups]
        return encoded


class Decoder(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        width = sizes.d_model
        self.embed_tokens = _table(sizes.vocab_size, width)
        self.embed_positions = _table(sizes.max_target_positions, width)
        shape = width, sizes.decoder_attention_heads, sizes.decoder_ffn_dim
        self.layers = nn.ModuleList(Block(*shape, True) for _ in range(sizes.decoder_layers))
        self.layer_norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor, encoded: Tensor, skip: int = 0) -> Tensor:
        """The logits after each of the tokens but the first `skip`."""
        x = self.embed_tokens(tokens) + self.embed_positions.weight[: tokens.size(1)]
        for block in self.layers:
            x = block(x, encoded)
        return functional.linear(self.layer_norm(x[:, skip:]), self.embed_tokens.weight)


class Whisper(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.encoder, self.decoder = Encoder(sizes), Decoder(sizes)
