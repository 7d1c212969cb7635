"""A stock ESPnet hybrid CTC/attention model, in the pieces that two passes need."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, batched, chain
from pathlib import Path
from typing import Any, Self

import humanfriendly
import numpy as np
import torch
import yaml
from espnet2.legacy.nets.pytorch_backend.transformer.repeat import MultiSequential
from espnet2.legacy.nets.pytorch_backend.transformer.subsampling import check_short_utt
from torch import Tensor, nn
from torch.nn.functional import pad

from espnet_geo.audio.waveform import SAMPLE_RATE
from espnet_geo.backbones.base import (
    Backbone,
    Encoded,
    Fetch,
    Loss,
    TrainingDefaults,
    Vocabulary,
    padded,
)
from espnet_geo.backbones.espnet import files
from espnet_geo.backbones.espnet.fast_layers import log_mel, move_position_tables, with_fast_layers
from espnet_geo.backbones.espnet.stock_decoder import StockDecoder
from espnet_geo.backbones.espnet.tokens import EspnetTokens
from espnet_geo.corpus.speech import FEATURES_PER_SECOND
from espnet_geo.errors import InputError, first_line
from espnet_geo.files import copy_file, read_mapping, replacing, write_text
from espnet_geo.nn.cpu_kernels import linear
from espnet_geo.nn.low_rank import set_lengths
from espnet_geo.nn.scorers import Scorers
from espnet_geo.nn.scorers.cached_decoder import Attention, Block, CachedDecoder
from espnet_geo.nn.targets import LayerNames, adaptable_layers, matching
from espnet_geo.nn.view import view
from espnet_geo.nn.weights import State, load_strictly, read_weights, write_weights

FBANK_PITCH_SIZE = 83
JOINED_FEATURES = 1300  # frames, whose first convolution still fits in a cache
_READ_PADDING = (
    "LegacyRelPositionalEncoding",
    "ConvolutionalPositionalEmbedding",
    "MultiLayeredConv1d",
    "Conv1dLinear",
    "FastSelfAttention",
)


Outputs = tuple[Tensor, dict[int, Tensor]]  # the last block's, and those for intermediate CTC


def unpadded(output: Any, lengths: Iterable[int]) -> list[Outputs]:
    """Each utterance's part of what an ESPnet encoder returns."""
    last, inner = output if isinstance(output, tuple) else (output, [])
    rows = []
    for row, length in enumerate(lengths):
        padding = last.size(1) - length
        own = {block: x[row, : x.size(1) - padding] for block, x in inner}
        rows.append((last[row, :length], own))
    return rows


def _attention(layer: Any) -> Attention:
    projections = (layer.linear_q, layer.linear_k, layer.linear_v, layer.linear_out)
    return Attention(layer.h, *projections, layer.q_norm, layer.k_norm)


def cached_block(layer: Any, memories: int) -> Block:
    names = ("self_attn", "src_attn", "multi_attn")[: 1 + memories]
    norms = [getattr(layer, f"norm{n + 1}") for n in range(len(names) + 1)]
    return Block(norms, [_attention(getattr(layer, name)) for name in names], layer.feed_forward)


def with_position(embedded: Tensor, positions: Any, position: int) -> Tensor:
    x: Tensor = embedded * positions.xscale
    positions.extend_pe(x.new_empty(1, position + 1))
    return x.add_(positions.pe[0, position])


def cached(decoder: Any, memories: Sequence[Tensor], lengths: Tensor) -> CachedDecoder:
    """ESPnet's Transformer decoder, or the cascaded model's with its second cross-attention."""
    decoder = with_fast_layers(view(decoder))
    embedding, positions = decoder.embed

    def embed(tokens: Tensor, position: int) -> Tensor:
        return with_position(embedding(tokens), positions, position)

    def output(x: Tensor, _: int) -> Tensor:
        logits: Tensor = decoder.output_layer(decoder.after_norm(x))
        return logits

    blocks = [cached_block(layer, len(memories)) for layer in decoder.decoders]
    return CachedDecoder(decoder, blocks, embed, output, memories, lengths)


class EspnetBackbone(Backbone):
    title = "ESPnet's Conformer, E-Branchformer and Transformer"
    saved_files = files.SAVED_FILES
    layer_names = LayerNames(
        # Both passes share the subsampling, and positions are projected once for a whole batch.
        adaptable=r"(subtitle_)?(encoder|decoder)\.(?!embed\.)(?!.*linear_pos$).*",
        front_end=r"encoder\.embed\.(conv|out)",
        attention_output=r"encoder\..*\.(self_)?attn\.linear_out",
        attention_query_value=r"encoder\..*\.(self_)?attn\.linear_[qv]",
    )
    blocks_path = "encoder.encoders"
    default_config = "espnet"
    training_defaults = (
        TrainingDefaults(1, passes=10, rank=16, lr=2e-3, batch_seconds=20),
        TrainingDefaults(10, passes=8, rank=32, lr=2e-3, batch_seconds=40, finetuning_passes=2),
        TrainingDefaults(50, passes=8, rank=64, lr=1e-3, batch_seconds=160, finetuning_passes=3),
        TrainingDefaults(
            math.inf, passes=6, rank=128, lr=1e-3, batch_seconds=640, finetuning_passes=3
        ),
    )
    float32_parts = ("frontend", "normalize")
    _unpacked: tuple[str, ...] = ("ctc.", "encoder.embed.")
    _also_linear = ("pointwise_conv1", "pointwise_conv2")

    @classmethod
    def describes(cls, config: Mapping[str, Any]) -> bool:
        """Whether these settings are of this family."""
        return True

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        config = files.find_config(folder)
        return bool(config and cls.describes(read_mapping(config)))

    @classmethod
    def files(cls, folder: Path) -> list[Path]:
        config, weights = files.espnet_files(folder)
        settings = files.read_config(config)
        named = (Path(section[key]) for section, key, _ in files.side_files(settings))
        return [config, weights, *filter(Path.is_file, named)]

    @classmethod
    def download_weights(cls, folder: Path, fetch: Fetch) -> None:
        fetch(["*.pth", f"*{files.SAFE_WEIGHTS}"])

    @classmethod
    def load(cls, folder: Path, choices: Mapping[str, str]) -> Self:
        config, weights = files.espnet_files(folder)
        backbone = cls(files.read_config(config), config.parent, choices)
        backbone.load_weights(weights, config)
        return backbone

    def load_weights(self, weights: Path, config: Path) -> None:
        self.config["init"] = None
        load_strictly(self.model, read_weights(weights)[0], weights, config)

    def __init__(
        self,
        config: Mapping[str, Any],
        origin: object = "the model's settings",
        choices: Mapping[str, str] = {},
    ) -> None:
        """An untrained model. `origin` names the configuration in messages."""
        self.origin = origin
        try:
            self._build(config, choices)
        except Exception as error:  # ESPnet reports bad settings with many types
            raise InputError(f"{origin}: {first_line(error)}") from error
        model = self.model.float().eval().requires_grad_(False)
        self.width = int((model.postencoder or model.encoder).output_size())
        self.blocks = self._count_blocks()
        self.stride = self._reach_and_stride[1]
        self._memories = sum(name.endswith("src_attn") for name, _ in model.named_modules())
        self.takes_features = model.frontend is None
        if self.takes_features:
            # 83 is ESPnet's `fbank_pitch`, which Kaldi would have to compute.
            is_known = self.config["input_size"] == FBANK_PITCH_SIZE
            self.sample_rate = SAMPLE_RATE if is_known else None
            self.features_per_second = FEATURES_PER_SECOND
        else:
            rate = self.config["frontend_conf"].get("fs", SAMPLE_RATE)
            self.sample_rate = int(humanfriendly.parse_size(str(rate)))
            self.features_per_second = self.sample_rate / model.frontend.hop_length

    def _build(self, config: Mapping[str, Any], choices: Mapping[str, str]) -> None:
        from espnet_geo.backbones.espnet.config import build_model, model_config  # slow to import
        from espnet_geo.backbones.espnet.error_rates import ErrorRates

        if (config.get("model_conf") or {}).get("ctc_weight") == 1:
            config = {**config, "decoder": None, "decoder_conf": {}}  # ESPnet drops any kind
        self.config = model_config(config)
        self.model = model = build_model(self.config)
        self.tokens = EspnetTokens(self.config)
        self.vocabulary = Vocabulary(model.vocab_size, model.sos, model.eos, blank=0)
        self.has_ctc, self.has_decoder = model.ctc is not None, model.decoder is not None
        if own := model.error_calculator:
            settings = own.space, own.blank, own.report_cer, own.report_wer
            model.error_calculator = ErrorRates(own.char_list, *settings)
        # An E-Branchformer may have only its gated MLP, and an RNN has neither.
        wide = ("encoder.*.feed_forward*", "encoder.*.cgmlp", "encoder")
        layers = adaptable_layers(model, self.layer_names)
        self.default_targets = [own for own in wide if matching(layers, self.layer_names, own)][:1]
        if matching(layers, self.layer_names, "src_attn"):
            self.default_targets.append("src_attn")
        self.default_search = {}

    def _count_blocks(self) -> int:
        return len(self.model.encoder.encoders)

    def trainer_settings(self) -> dict[str, Any]:
        return self.config

    def save_config(self, folder: Path, portable: bool = True) -> None:
        """Write the configuration, and beside it the files that it names.

        Stock ESPnet reads paths from the current folder, so it needs `portable=False`.
        """
        config = copy.deepcopy(self.config)
        for section, key, name in files.side_files(config):
            if Path(section[key]).is_file():
                copy_file(Path(section[key]), folder / name)
            else:
                self._write_statistics(folder / name)
            section[key] = name if portable else str(folder.absolute() / name)
        write_text(folder / files.CONFIG, yaml.safe_dump(config, allow_unicode=True))

    def _write_statistics(self, path: Path) -> None:
        mean, spread = (self.model.normalize.get_buffer(n).cpu().numpy() for n in ("mean", "std"))
        with replacing(path) as scratch:
            np.savez(scratch, count=1, sum=mean, sum_square=spread**2 + mean**2)

    def save(self, folder: Path, state: State | None = None, portable: bool = False) -> None:
        self.save_config(folder, portable)
        weights = folder / (files.SAFE_WEIGHTS if portable else files.WEIGHTS)
        write_weights(weights, state or self.model.state_dict())

    def _features(self, speech: Tensor) -> Tensor | None:
        volume = self.config.get("speech_volume_normalize")
        if volume and speech.ndim == 1 and speech.any():
            speech = speech * volume / speech.abs().max()  # as ESPnet's preprocessor does
        features, frontend = speech, self.model.frontend
        if frontend is not None:
            if len(speech) < frontend.stft.n_fft:
                return None
            features = log_mel(frontend, speech)
        elif speech.ndim == 1:
            from espnet_geo.audio.fbank_pitch import extract  # slow to import

            features = torch.from_numpy(extract(speech.cpu().numpy())).to(self.device)
        elif (size := self.config["input_size"]) != speech.size(1):
            raise InputError(f"{self.origin}: takes {size} features a frame, not {speech.size(1)}")
        too_short, _ = check_short_utt(getattr(self.model.encoder, "embed", None), len(features))
        return None if too_short or len(features) < self._reach_and_stride[0] else features

    def _normalised(self, features: Tensor) -> Tensor:
        batch = features[None].to(self.device, copy=True)  # normalisation works in place
        if self.model.normalize is not None:
            batch, _ = self.model.normalize(batch, torch.tensor([len(features)]))
        return batch[0].to(self.dtype)

    def subsample(self, features: Tensor, model: Any = None) -> Tensor:
        return self.subsample_all([features], model)[0]

    def _subsample_joined(self, features: Sequence[Tensor], embed: Any) -> list[Tensor]:
        """In one call, which reads the weights once. Frames that span two are dropped."""
        whole = [pad(self._normalised(x), (0, 0, 0, -len(x) % self.stride)) for x in features]
        # (1, channels, frames, bins); the convolutions are fastest with the channels innermost.
        image = torch.cat(whole)[None, None].to(memory_format=torch.channels_last)
        frames = embed.conv(image)[0].transpose(0, 1).flatten(1)
        frames = linear(frames, embed.out.weight, embed.out.bias)
        starts = accumulate((len(own) // self.stride for own in whole[:-1]), initial=0)
        lengths = self._subsampled(torch.tensor([*map(len, features)])).tolist()
        return [frames[start:][:length] for start, length in zip(starts, lengths, strict=True)]

    def subsample_all(self, features: Sequence[Tensor], model: Any = None) -> list[Tensor]:
        """Into one buffer: small results left between the large images would fragment the heap."""
        lengths = self._subsampled(torch.tensor([*map(len, features)])).tolist()
        buffer = torch.empty(sum(lengths), self.width, dtype=self.dtype, device=self.device)
        embed = (model or self.model).encoder.embed
        count = max(1, JOINED_FEATURES // max(map(len, features), default=1))
        joined = (self._subsample_joined(own, embed) for own in batched(features, count))
        parts = zip(buffer.split(lengths), chain.from_iterable(joined), strict=True)
        return [frames.copy_(own) for frames, own in parts]

    @cached_property
    def _reach_and_stride(self) -> tuple[int, int]:
        """How many feature frames an encoder frame covers, and how many it moves on."""
        reach = stride = 1
        for layer in self.model.encoder.embed.conv:
            if isinstance(layer, torch.nn.Conv2d):
                reach += (layer.kernel_size[0] - 1) * stride
                stride *= layer.stride[0]
        return reach, stride

    def _subsampled(self, lengths: Tensor) -> Tensor:
        reach, stride = self._reach_and_stride
        return (lengths - reach) // stride + 1

    def frame_clock(self) -> tuple[float, float]:
        reach, stride = self._reach_and_stride
        return (reach - 1) / 2 / self.features_per_second, stride / self.features_per_second

    @cached_property
    def _depends_on_padding(self) -> bool:
        return any(type(part).__name__ in _READ_PADDING for part in self.model.encoder.modules())

    def encode(
        self, model: Any, frames: Sequence[Tensor], block: int | None = None
    ) -> list[Tensor]:
        return [last for last, _ in self._outputs(model, frames, block)]

    def encode_for_search(self, model: Any, frames: Sequence[Tensor]) -> list[Encoded]:
        return [
            Encoded(last, {block: self._best_path(x) for block, x in inner.items() if self.has_ctc})
            for last, inner in self._outputs(model, frames)
        ]

    def _best_path(self, encoded: Tensor) -> list[int]:
        return self.vocabulary.collapsed(self.ctc_logits(encoded).argmax(dim=1))

    def _outputs(
        self, model: Any, frames: Sequence[Tensor], block: int | None = None
    ) -> list[Outputs]:
        shortened = {"embed": self.model.encoder.embed.pos_enc}
        if block:
            shortened["encoders"] = MultiSequential(*list(model.encoder.encoders)[:block])
        encoder = with_fast_layers(view(model.encoder, shortened))
        rows, lengths = padded(frames)
        set_lengths(encoder, lengths)
        output, _, _ = encoder(rows, lengths.cpu(), ctc=self.model.ctc)
        return unpadded(output, map(len, frames))

    @property
    def _has_cached_decoder(self) -> bool:
        settings = self.config["decoder_conf"]
        is_pre_norm = settings.get("normalize_before", True) and not settings.get("concat_after")
        return bool(self.config["decoder"] == "transformer" and is_pre_norm)

    def scorers(self, model: Any, encoded: Tensor, lengths: Tensor, ctc_weight: float) -> Scorers:
        if ctc_weight == 1 or self._has_cached_decoder:
            return super().scorers(model, encoded, lengths, ctc_weight)
        decoder = StockDecoder(model.decoder, encoded, lengths)
        # Without this method, ESPnet falls back on another search.
        tries_end = hasattr(model.decoder, "batch_score")
        ctc = self._ctc_scorers(encoded, lengths, ctc_weight)
        return Scorers([(1 - ctc_weight, decoder)], ctc, tries_end)

    @property
    def times_words(self) -> bool:
        return self.has_ctc or self._has_cached_decoder

    def decoder(self, model: Any, encoded: Tensor, lengths: Tensor) -> CachedDecoder:
        return cached(model.decoder, [encoded], lengths)

    def ctc_logits(self, encoded: Tensor) -> Tensor:
        layer = self.model.ctc.ctc_lo
        return linear(encoded, layer.weight, layer.bias).float()

    def to(self, device: str, precision: str = "float32") -> Self:
        super().to(device, precision)
        move_position_tables(self.model, self.device, self.dtype)
        return self

    def _for_training(self, model: Any) -> Any:
        # ESPnet's trainer moves the weights itself, and does not call `to` here.
        move_position_tables(self.model, self.device, self.dtype)
        return self._faster(view(model, {"frontend": None}))

    def _faster[M: nn.Module](self, own_view: M) -> M:
        return with_fast_layers(own_view)

    def loss(
        self, model: Any, features: Tensor, lengths: Tensor, text: Tensor, text_lengths: Tensor
    ) -> Loss:
        model = self._for_training(model)
        if model.decoder is not None:
            model.criterion_att.normalize_length = False
        set_lengths(model, self._subsampled(lengths))
        result: Loss = model(features, lengths, text, text_lengths)
        return result
