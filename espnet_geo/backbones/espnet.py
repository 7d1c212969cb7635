"""A stock ESPnet hybrid CTC/attention model, in the pieces that two passes need."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import humanfriendly
import numpy as np
import torch
import yaml
from espnet2.legacy.nets.pytorch_backend.transformer.repeat import MultiSequential
from espnet2.legacy.nets.pytorch_backend.transformer.subsampling import check_short_utt
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from espnet_geo.backbones import espnet_files
from espnet_geo.backbones.cached_decoder import CachedDecoder
from espnet_geo.backbones.espnet_config import build_model, model_config
from espnet_geo.backbones.fast_layers import speed_up
from espnet_geo.backbones.tokens import Tokens
from espnet_geo.data.audio import SAMPLE_RATE
from espnet_geo.data.speech import FEATURES_PER_SECOND
from espnet_geo.errors import InputError, first_line
from espnet_geo.files import copy_file, write_text
from espnet_geo.nn.view import view
from espnet_geo.nn.weights import State, fingerprint, load_strictly, read_weights, write_weights

# Past about this many frames a call, activations fall out of a processor's cache.
ENCODER_FRAMES = {"cpu": 1024, "cuda": 16384}
_HEAR_PADDING = (
    "LegacyRelPositionalEncoding",
    "ConvolutionalPositionalEmbedding",
    "MultiLayeredConv1d",
    "Conv1dLinear",
    "FastSelfAttention",
)


def padded(utterances: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    lengths = torch.tensor([len(frames) for frames in utterances], device=utterances[0].device)
    return pad_sequence(list(utterances), batch_first=True), lengths


class Backbone:
    """Methods that take `model` run that view of it, which may have adapters bound."""

    def __init__(self, config: Mapping[str, Any], origin: object = "the model's settings") -> None:
        """An untrained model. `origin` names the configuration in messages."""
        self.origin = origin
        try:
            self.config = model_config(config)
            self.model = build_model(self.config)
            self.tokens = Tokens(self.config)
        except Exception as error:  # ESPnet reports bad settings with many types
            raise InputError(f"{origin}: {first_line(error)}") from error
        self.model.float().eval().requires_grad_(False)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls.from_files(folder / espnet_files.CONFIG, espnet_files.find_weights(folder))

    @classmethod
    def from_files(
        cls, config: Path, weights: Path, overrides: dict[str, Any] | None = None
    ) -> Self:
        backbone = cls(espnet_files.read_config(config, overrides) | {"init": None}, config.parent)
        load_strictly(backbone.model, read_weights(weights)[0], weights, config)
        return backbone

    def save_config(self, folder: Path, portable: bool = True) -> None:
        """Write the configuration, and beside it the files that it names.

        Stock ESPnet reads paths from the current folder, so it needs `portable=False`.
        """
        config = copy.deepcopy(self.config)
        for section, key, name in espnet_files.side_files(config):
            copy_file(Path(section[key]), folder / name)
            section[key] = name if portable else str(folder.absolute() / name)
        write_text(folder / espnet_files.CONFIG, yaml.safe_dump(config, allow_unicode=True))

    def save(self, weights: Path, state: State | None = None) -> None:
        """A `.pth` file makes a stock ESPnet model, and `.safetensors` a folder that can move."""
        self.save_config(weights.parent, portable=weights.suffix != ".pth")
        write_weights(weights, state or self.model.state_dict())

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.model.state_dict())

    @property
    def sample_rate(self) -> int | None:
        """None for a model that takes features."""
        if self.model.frontend is None:
            return None
        return int(
            humanfriendly.parse_size(str(self.config["frontend_conf"].get("fs", SAMPLE_RATE)))
        )

    @property
    def features_per_second(self) -> float:
        rate = self.sample_rate
        return float(rate / self.model.frontend.hop_length if rate else FEATURES_PER_SECOND)

    @property
    def width(self) -> int:
        return int(self.model.encoder.output_size())

    @property
    def blocks(self) -> int:
        return len(self.model.encoder.encoders)

    @property
    def device(self) -> torch.device:
        return torch.device(next(self.model.encoder.parameters()).device)

    def to(self, device: str, dtype: torch.dtype = torch.float32) -> Self:
        """Features stay in float32."""
        self.model.to(device)
        for part in (self.model.encoder, self.model.decoder, self.model.ctc):
            if part is not None:
                part.to(dtype)
        return self

    def features(self, samples: np.ndarray) -> Tensor | None:
        """(frames, bins) before normalisation, or None if that is too short for the encoder.

        One utterance a call: padding a waveform would change its last frames.
        """
        frontend, features = self.model.frontend, torch.tensor(samples, device=self.device).float()
        if features.ndim != (2 if frontend is None else 1):
            takes = (
                "features, as it has no front end" if frontend is None else "audio, not features"
            )
            raise InputError(f"{self.origin}: this model takes {takes}")
        if frontend is None and features.size(1) != (size := self.config["input_size"]):
            raise InputError(
                f"{self.origin}: takes {size} features a frame, not {features.size(1)}"
            )
        if frontend is not None:
            if len(samples) < frontend.stft.n_fft:
                return None
            features = frontend(features[None], torch.tensor([len(samples)]))[0][0]
        too_short, _ = check_short_utt(self.model.encoder.embed, len(features))
        return None if too_short else features

    def subsample(self, features: Tensor) -> Tensor:
        """(frames, bins) to (fewer frames, width). Free of adapters, so both passes share it."""
        batch = features[None].to(self.device, copy=True)  # normalisation works in place
        if self.model.normalize is not None:
            batch, _ = self.model.normalize(batch, torch.tensor([len(features)]))
        embed = self.model.encoder.embed
        # (1, channels, frames, bins); the convolutions are fastest with the channels innermost.
        image = batch[:, None].to(embed.out.weight.dtype).to(memory_format=torch.channels_last)
        frames: Tensor = embed.out(embed.conv(image)[0].transpose(0, 1).flatten(1))
        return frames

    def encoder_batches(self, frames: Sequence[Tensor]) -> Iterator[slice]:
        """Runs of utterances, given longest first, to encode together."""
        start = 0
        while start < len(frames):
            fitting = ENCODER_FRAMES.get(self.device.type, 0) // len(frames[start])
            size = 1 if self._hears_padding else max(1, fitting)
            yield slice(start, start + size)
            start += size

    @cached_property
    def _hears_padding(self) -> bool:
        """Whether an utterance's encoding would depend on the others in its batch."""
        return any(
            type(module).__name__ in _HEAR_PADDING for module in self.model.encoder.modules()
        )

    def encode(
        self, model: Any, frames: Sequence[Tensor], block: int | None = None
    ) -> list[Tensor]:
        """Subsampled frames to the encoder's output, each (frames, width). Stops after `block`."""
        shortened = {"embed": self.model.encoder.embed.pos_enc}
        if block:
            shortened["encoders"] = MultiSequential(*list(model.encoder.encoders)[:block])
        encoder, (rows, lengths) = speed_up(view(model.encoder, shortened)), padded(frames)
        encoded, _, _ = encoder(rows, lengths.cpu(), ctc=self.model.ctc)
        if isinstance(encoded, tuple):  # the second item holds intermediate CTC outputs
            encoded = encoded[0]
        return [row[:length] for row, length in zip(encoded, map(len, frames), strict=True)]

    def decoder(self, model: Any, encoded: Tensor, lengths: Tensor) -> CachedDecoder:
        return CachedDecoder(speed_up(view(model.decoder)), encoded, lengths)

    def ctc_logits(self, encoded: Tensor) -> Tensor:
        logits: Tensor = self.model.ctc.ctc_lo(encoded)
        return logits.float()
