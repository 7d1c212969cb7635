"""What adapters, heads, the search and the bundle know of a backbone."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from espnet_geo.backbones.cached_decoder import CachedDecoder
from espnet_geo.data.audio import MAX_SECONDS
from espnet_geo.data.speech import model_inputs
from espnet_geo.data.utterance import Utterance
from espnet_geo.errors import InputError, Problems
from espnet_geo.nn.device import dtype_for
from espnet_geo.nn.products import make_ready
from espnet_geo.nn.weights import State, fingerprint

# Past about this many frames a call, activations fall out of a processor's cache.
ENCODER_FRAMES = {"cpu": 1024, "cuda": 16384}

Loss = tuple[Tensor, dict[str, Tensor], Tensor]  # with its statistics and weight, as in ESPnet


class Vocabulary(NamedTuple):
    size: int
    sos: int
    eos: int
    blank: int | None = None
    most_steps: int | None = None  # None: as many as the utterance has frames


class Tokens(Protocol):
    unknown_id: int

    def encode(self, text: str) -> list[int]: ...
    def names(self, ids: Sequence[int]) -> list[str]: ...
    def decode(self, ids: Sequence[int]) -> str: ...


def padded(utterances: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    lengths = torch.tensor([len(frames) for frames in utterances], device=utterances[0].device)
    return pad_sequence(list(utterances), batch_first=True), lengths


class Backbone(ABC):
    """Methods that take `model` run that view of it, which may have adapters bound."""

    origin: object  # names the model in messages
    model: Any
    tokens: Tokens
    vocabulary: Vocabulary
    width: int
    blocks: int
    sample_rate: int | None  # None if it takes no audio
    features_per_second: float
    has_ctc: bool
    has_decoder: bool
    default_targets: list[str]
    default_search: dict[str, Any]
    choice = ""  # Whisper's language or the cascaded model's decoder
    precision = "float32"
    takes_features = False
    max_seconds: float = MAX_SECONDS
    stride: int  # feature frames for each of the encoder
    _memories: int  # cross-attentions in the decoder
    batch_bytes = 160_000_000  # on a processor, larger batches are no faster
    padded_features = 0  # what every utterance is padded to

    @abstractmethod
    def _features(self, speech: Tensor) -> Tensor | None: ...

    @abstractmethod
    def subsample(self, features: Tensor, model: Any = None) -> Tensor:
        """The front end, which both passes share unless the adapters have their own."""

    @abstractmethod
    def encode(
        self, model: Any, frames: Sequence[Tensor], block: int | None = None
    ) -> list[Tensor]:
        """Subsampled frames to the encoder's output, each (frames, width). Stops after `block`."""

    @abstractmethod
    def decoder(self, model: Any, encoded: Tensor, lengths: Tensor) -> CachedDecoder: ...

    @abstractmethod
    def loss(
        self, model: Any, features: Tensor, lengths: Tensor, text: Tensor, text_lengths: Tensor
    ) -> Loss:
        """Summed over each text and averaged over the batch, so that penalties weigh alike.

        Texts are padded with -1.
        """

    @abstractmethod
    def save(self, folder: Path, state: State | None = None, portable: bool = False) -> None:
        """In its family's own format. A portable folder can move, and holds safetensors."""

    def subsample_all(self, features: Sequence[Tensor], model: Any = None) -> list[Tensor]:
        return [self.subsample(utterance, model) for utterance in features]

    def ctc_logits(self, encoded: Tensor) -> Tensor:
        raise NotImplementedError

    def frame_clock(self) -> tuple[float, float]:
        """With CTC: the middle of the first encoder frame and the step to the next, in seconds."""
        raise NotImplementedError

    @property
    def detects_language(self) -> bool:
        """Whether it has to guess the language of each utterance."""
        return False

    def language_probs(self, features: Tensor) -> dict[str, float]:
        """With `detects_language`: the probability of each language, by its code."""
        raise NotImplementedError

    def allow_tokens(self, token_ids: Collection[int]) -> None:  # noqa: B027
        """Lift any ban that keeps the search from writing these."""

    def trainable_parameters(self) -> Iterable[nn.Parameter]:
        parameters: Iterable[nn.Parameter] = self.model.parameters()
        return parameters

    def trainer_settings(self) -> dict[str, Any]:
        """What ESPnet's trainer should record, so that stock ESPnet can load its output."""
        return {}

    def features(self, speech: np.ndarray) -> Tensor | None:
        """(frames, bins) before normalisation, or None if that is too short for the encoder.

        Takes samples or stored features, of one utterance: padding would change its last frames.
        """
        if not (self.takes_features if speech.ndim == 2 else self.sample_rate):
            takes = "audio, not features" if self.sample_rate else "features: it has no front end"
            raise InputError(f"{self.origin}: this model takes {takes}")
        if speech.ndim == 1 and self.sample_rate:
            self._refuse_too_long("the audio", len(speech) / self.sample_rate)
        return self._features(torch.tensor(speech, device=self.device).float())

    def _refuse_too_long(self, what: str, seconds: float) -> None:
        if seconds > self.max_seconds + 0.001:
            raise InputError(
                f"{what}: lasts {seconds:.1f} s, and {self.origin} hears at most "
                f"{self.max_seconds:g}; cut it, or in the recipe set max_seconds"
            )

    def inputs(self, utterances: Sequence[Utterance]) -> Iterator[tuple[Utterance, np.ndarray]]:
        """Each utterance's stored features if the model takes them, or else its samples."""
        problems = Problems()
        for utterance in (u for u in utterances if u.end and u.seconds > self.max_seconds):
            with problems.at(utterance.origin):
                self._refuse_too_long(utterance.id, utterance.seconds)
        problems.raise_if_any()
        stored = self.takes_features and all(utterance.features for utterance in utterances)
        rate = None if stored else self.sample_rate
        return map(self._within_limit, model_inputs(utterances, rate))

    def _within_limit(self, read: tuple[Utterance, np.ndarray]) -> tuple[Utterance, np.ndarray]:
        """A whole file's length shows only once it is read."""
        if read[1].ndim == 1:
            self._refuse_too_long(read[0].where, len(read[1]) / (self.sample_rate or math.inf))
        return read

    def search_bytes(self, features: int, beam: int) -> int:
        """About what the search holds for an utterance with that many feature frames."""
        frames = max(features, self.padded_features) // self.stride + 1
        keys_values = 2 * self._memories * self.width * self.dtype.itemsize * (frames + 8 * beam)
        ctc = frames * 8 * (self.vocabulary.size + beam * (2 * beam + 10)) if self.has_ctc else 0
        return keys_values + ctc + 12 * beam * self.vocabulary.size + 8 * frames * self.width

    def encoder_batches(self, frames: Sequence[Tensor]) -> Iterator[slice]:
        """Runs of utterances, given longest first, to encode together."""
        start = 0
        while start < len(frames):
            longest = max(len(frames[start]), self.padded_features)
            fitting = ENCODER_FRAMES.get(self.device.type, 0) // longest
            size = 1 if self._hears_padding else max(1, fitting)
            yield slice(start, start + size)
            start += size

    @property
    def _hears_padding(self) -> bool:
        """Whether an utterance's encoding would depend on the others in its batch."""
        return False

    def listen(self, frames: Sequence[Tensor], block: int | None = None) -> list[Tensor]:
        """What a head reads: the encoder's output with adapters off, and no padding."""
        batches = (frames[rows] for rows in self.encoder_batches(frames))
        return [row for batch in batches for row in self.encode(self.model, batch, block)]

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.model.state_dict())

    @property
    def device(self) -> torch.device:
        return torch.device(next(self.model.encoder.parameters()).device)

    @property
    def dtype(self) -> torch.dtype:
        weight: Tensor = next(self.model.encoder.parameters())
        return weight.dtype

    def to(self, device: str, precision: str = "float32") -> Self:
        """For inference. Features stay in float32."""
        dtype, self.precision = dtype_for(precision, device), precision
        for name, part in self.model.to(device).named_children():
            if name not in ("frontend", "normalize"):
                make_ready(part.to(dtype), precision == "int8", has_few_rows="decoder" in name)
        return self
