"""What adapters, heads, the search and the bundle know of a backbone."""

import copy
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from espnet_geo.audio.level import samples_within_range
from espnet_geo.audio.reading import MAX_SECONDS
from espnet_geo.backbones.tokens import Tokens
from espnet_geo.corpus.speech import FEATURES_PER_SECOND, load_features, waveforms
from espnet_geo.errors import InputError, Problems
from espnet_geo.formats.utterance import Utterance
from espnet_geo.memory import release_freed_memory
from espnet_geo.nn.adapters import Adapters, AdapterSettings
from espnet_geo.nn.cpu_kernels import prepack_weight
from espnet_geo.nn.device import AUTO, dtype_for, fastest_precision
from espnet_geo.nn.scorers import PartialScorer, Scorers
from espnet_geo.nn.scorers.cached_decoder import CachedDecoder
from espnet_geo.nn.scorers.ctc_prefix import ROWS_A_CANDIDATE, CpuCtcPrefixScorer, CtcPrefixScorer
from espnet_geo.nn.targets import LayerNames
from espnet_geo.nn.view import view
from espnet_geo.nn.weights import State, fingerprint
from espnet_geo.parallel import map_all

# Past about this many frames a call, activations fall out of a CPU's cache.
ENCODER_FRAMES = {"cpu": 1024, "cuda": 16384}
LEAST_NARROWED_WIDTH = 256  # a smaller model is no faster in reduced precision

Loss = tuple[Tensor, dict[str, Tensor], Tensor]  # with its statistics and weight, as in ESPnet
Choices = Mapping[str, str]
Fetch = Callable[[list[str]], Path]  # downloads the files that fit these patterns


class Vocabulary(NamedTuple):
    size: int
    sos: int
    eos: int
    blank: int = -1  # without CTC
    most_steps: int | None = None  # None: as many as the utterance has frames
    may_loop: bool = False  # so the search ends a hypothesis that does

    def collapsed(self, ctc_path: Tensor) -> list[int]:
        """The tokens that a path with one for each frame spells."""
        tokens = ctc_path.unique_consecutive().tolist()
        return [token for token in tokens if token not in (self.blank, self.eos)]


class Encoded(NamedTuple):
    """One utterance, for the search."""

    frames: Tensor
    interctc_ids: Mapping[int, list[int]] = {}  # the best path at each block with intermediate CTC


class TrainingDefaults(NamedTuple):
    """A family's settings for a training set of up to `hours`."""

    hours: float
    passes: int
    rank: int
    lr: float
    batch_seconds: float  # of speech in an update
    masked: bool = True  # by SpecAugment
    finetuning_passes: int = 0


def model_name(folder: Path) -> str:
    """A downloaded model's folder is named after its revision."""
    if folder.parent.name == "snapshots":
        return folder.parents[1].name.removeprefix("models--").replace("--", "/")
    return folder.name


def padded(utterances: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    lengths = torch.tensor([len(frames) for frames in utterances], device=utterances[0].device)
    return pad_sequence(list(utterances), batch_first=True), lengths


class Backbone(ABC):
    """A family of models. The class knows their files, and an instance is a loaded model.

    Methods that take `model` run that view of it, which may have adapters bound.
    """

    title: ClassVar[str]
    saved_files: ClassVar[tuple[str, ...]]  # the configuration, and last the weights
    choice_names: ClassVar[tuple[str, ...]] = ()  # what `load` may be told; `save` keeps them
    fit_tables: ClassVar[tuple[str, ...]] = ()  # those of a data directory that `fit_to` reads
    layer_names: ClassVar[LayerNames]
    default_config: ClassVar[str]  # in conf/
    training_defaults: ClassVar[tuple[TrainingDefaults, ...]]
    training_batch: ClassVar = {"cpu": 4, "cuda": 4}  # utterances at once
    blocks_path: ClassVar = "encoder.layers"
    keeps_wer_narrowed: ClassVar = True  # or `auto` leaves it in float32
    float32_parts: ClassVar[tuple[str, ...]] = ()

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
    choice = ""  # what was chosen at loading, such as a language
    precision = "float32"
    is_auto = False  # the user left the precision to us
    takes_features = False
    keeps_level = False  # even of very quiet or loud audio, as stock ESPnet does
    max_seconds: float = MAX_SECONDS
    stride: int  # feature frames for each of the encoder
    _unpacked: tuple[str, ...] = ()  # prefixes of the linear layers that need no packed weight
    _also_linear: tuple[str, ...] = ()  # suffixes of the other layers that run as linear ones
    _memories: int  # cross-attentions in the decoder
    batch_bytes = 160_000_000  # on a CPU, larger batches are no faster
    # How far a word reaches before its first CTC peak and after its last, in seconds.
    word_margins: ClassVar = (0.06, 0.1)
    alignment_heads: Sequence[Sequence[int]] = ()  # those of the decoder that follow the speech
    awaits_language = False  # see `for_recording`
    padded_features = 0  # what every utterance is padded to

    @classmethod
    @abstractmethod
    def recognises(cls, folder: Path) -> bool:
        """Whether the folder has a model of this family. Its weights may be absent."""

    @classmethod
    @abstractmethod
    def files(cls, folder: Path) -> list[Path]:
        """All that defines the model. Refuses a folder that lacks any."""

    @classmethod
    @abstractmethod
    def download_weights(cls, folder: Path, fetch: Fetch) -> None: ...

    @classmethod
    @abstractmethod
    def load(cls, folder: Path, choices: Choices) -> Self: ...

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

    def new_adapters(self, settings: AdapterSettings) -> Adapters:
        return Adapters(self.model, self.layer_names, settings)

    @property
    def is_hybrid(self) -> bool:
        return self.has_ctc and self.has_decoder

    def scorers(self, model: Any, encoded: Tensor, lengths: Tensor, ctc_weight: float) -> Scorers:
        scorers = Scorers([], self._ctc_scorers(encoded, lengths, ctc_weight))
        if ctc_weight < 1:
            scorers.full.append((1 - ctc_weight, self.decoder(model, encoded, lengths)))
        return scorers

    def _ctc_scorers(
        self, encoded: Tensor, lengths: Tensor, weight: float
    ) -> list[tuple[float, PartialScorer]]:
        logits, (_, _, eos, blank, *_) = map(self.ctc_logits, encoded), self.vocabulary
        kind = CpuCtcPrefixScorer if encoded.is_mps else CtcPrefixScorer
        return [(weight, kind(logits, lengths, eos, blank))] if weight else []

    @property
    def times_words(self) -> bool:
        """That takes a CTC layer, or a decoder whose attention can be traced."""
        return True

    def decoder(self, model: Any, encoded: Tensor, lengths: Tensor) -> CachedDecoder:
        raise NotImplementedError

    def ctc_logits(self, encoded: Tensor) -> Tensor:
        raise NotImplementedError

    def frame_clock(self) -> tuple[float, float]:
        """The middle of the first encoder frame and the step to the next, in seconds."""
        raise NotImplementedError

    @property
    def language(self) -> str | None:
        return self.choice if self.choice and "language" in self.choice_names else None

    def for_recording(self, language: str | None) -> Self:
        """For one recording, in one language. Without one, it `awaits_language`."""
        return self

    def find_language(self, encoded: Sequence[Tensor]) -> None:
        """Settle on the likeliest language of all these stretches, and make it the `choice`."""
        raise NotImplementedError

    def fit_to(self, train: Sequence[Utterance]) -> Choices:
        """The further choices with which to load it for training on these utterances."""
        return {}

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
        if speech.ndim == 1:
            self._refuse_too_long("the audio", len(speech) / self.rate_of(speech))
            if not self.keeps_level:
                speech = samples_within_range(speech, round(self.rate_of(speech)))
        return self._features(torch.tensor(speech, device=self.device).float())

    def rate_of(self, speech: np.ndarray) -> float:
        """The samples or stored frames in a second."""
        return self.sample_rate if speech.ndim == 1 and self.sample_rate else FEATURES_PER_SECOND

    def _refuse_too_long(self, what: str, seconds: float) -> None:
        if seconds > self.max_seconds + 0.001:
            raise InputError(
                f"{what}: lasts {seconds:.1f} s, and {self.origin} takes at most "
                f"{self.max_seconds:g}; cut it, or in the recipe set max_seconds"
            )

    def inputs(self, utterances: Sequence[Utterance]) -> Iterator[tuple[Utterance, np.ndarray]]:
        """Each utterance's stored features if the model takes them, or else its samples."""
        problems = Problems()
        for utterance in (u for u in utterances if u.end and u.seconds > self.max_seconds):
            with problems.at(utterance.origin):
                self._refuse_too_long(utterance.id, utterance.seconds)
        problems.raise_if_any()
        lacking = next((utterance for utterance in utterances if not utterance.features), None)
        if self.takes_features and not lacking:
            yield from ((utterance, load_features(utterance.features)) for utterance in utterances)
            return
        if not self.sample_rate:
            assert lacking
            raise InputError(f"{lacking.where}: has no feats.scp, and the model takes features")
        for utterance, samples in waveforms(utterances, self.sample_rate):
            # A whole file's length shows only once it is read.
            self._refuse_too_long(utterance.where, len(samples) / self.sample_rate)
            yield utterance, samples

    def search_bytes(self, features: int, beam: int) -> int:
        """About what the search holds for an utterance with that many feature frames."""
        frames = max(features, self.padded_features) // self.stride + 1
        keys_values = 2 * self._memories * self.width * self.dtype.itemsize * (frames + 8 * beam)
        size = self.vocabulary.size
        tables = 12 * size if size <= 2 * ROWS_A_CANDIDATE * beam else 4 * size
        ctc = frames * (tables + 12 * beam * (2 * beam + 10)) if self.has_ctc else 0
        return keys_values + ctc + 12 * beam * size + 8 * frames * self.width

    def encoder_batches(self, frames: Sequence[Tensor]) -> Iterator[slice]:
        """Runs of utterances, given longest first, to encode together."""
        start = 0
        while start < len(frames):
            longest = max(len(frames[start]), self.padded_features)
            fitting = ENCODER_FRAMES.get(self.device.type, 0) // longest
            size = 1 if self._depends_on_padding else max(1, fitting)
            yield slice(start, start + size)
            start += size

    @property
    def _depends_on_padding(self) -> bool:
        """Whether an utterance's encoding would depend on the others in its batch."""
        return False

    @property
    def merges_frames(self) -> bool:
        """Whether `encode_for_search` merges like frames, to save work."""
        return False

    def encode_for_search(self, model: Any, frames: Sequence[Tensor]) -> list[Encoded]:
        return [*map(Encoded, self.encode(model, frames))]

    def encode_unadapted(self, frames: Sequence[Tensor], block: int | None = None) -> list[Tensor]:
        """What a head reads: the encoder's output with adapters off, and no padding."""
        batches = (frames[rows] for rows in self.encoder_batches(frames))
        return [row for batch in batches for row in self.encode(self.model, batch, block)]

    def encode_blocks(
        self, frames: Sequence[Tensor], blocks: Sequence[int], to_the_end: bool = False
    ) -> Iterator[tuple[Tensor, Tensor | None]]:
        """Each utterance's (blocks, frames, width), with adapters off. No later block is run.

        With `to_the_end`, a family may also give what `encode_unadapted` would, from the same pass.
        """
        model, outputs = view(self.model), list[Tensor]()

        def keep(_: nn.Module, __: object, output: Any) -> None:
            while not isinstance(output, Tensor):
                output = output[0]
            outputs.append(output)

        for block in blocks:
            layer = model.get_submodule(self.blocks_path)[block - 1]
            layer._forward_hooks = OrderedDict()  # a view shares those of the model
            layer.register_forward_hook(keep)
        for rows in self.encoder_batches(frames):
            encoded = self.encode(model, frames[rows], None if to_the_end else blocks[-1])
            for own, last in zip(torch.stack(outputs, dim=1), encoded, strict=True):
                yield own[:, : len(last)], last if to_the_end else None
            outputs.clear()

    def encoding_parts(self) -> nn.ModuleDict:
        """All but the decoders."""
        parts = self.model.named_children()
        return nn.ModuleDict({name: part for name, part in parts if "decoder" not in name})

    def with_own_encoder(self) -> Self:
        """A twin that has its own copy of the `encoding_parts`, and shares the rest."""
        own = set(self.encoding_parts().values())
        shared = {name: part for name, part in self.model.named_children() if part not in own}
        twin = copy.copy(self)
        twin.model = copy.deepcopy(self.model, {id(part): part for part in shared.values()})
        twin._unpacked += tuple(f"{name}." for name in shared)
        return twin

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
        """For inference. The `float32_parts` keep their precision."""
        self.is_auto = precision == AUTO
        if self.is_auto:
            gains = self.keeps_wer_narrowed and self.width >= LEAST_NARROWED_WIDTH
            precision = fastest_precision(device) if gains else "float32"
        dtype, self.precision = dtype_for(precision, device), precision
        self.place_weights(device, dtype)
        # Packing a layer takes one thread.
        threads = torch.get_num_threads() if precision == "int8" else 1
        map_all(lambda named: self._prepack(*named), [*self._packed_layers().items()], threads)
        release_freed_memory()
        return self

    def _prepack(self, path: str, layer: Any) -> None:
        prepack_weight(layer, self.precision == "int8", "decoder" in path, self.dtype_at(path))

    def dtype_at(self, path: str) -> torch.dtype:
        """Of what the layer at that dotted path takes."""
        return self.dtype

    def place_weights(self, device: str, dtype: torch.dtype) -> None:
        """Until this is called, a loaded model's weights may have the type of their file."""
        for name, part in self.model.to(device).named_children():
            if name not in self.float32_parts:
                part.to(dtype)

    def _packed_layers(self) -> dict[str, nn.Module]:
        """Those that inference runs through `packed_linear`."""
        used = ((p, m) for p, m in self.model.named_modules() if not p.startswith(self._unpacked))
        return {p: m for p, m in used if isinstance(m, nn.Linear) or p.endswith(self._also_linear)}
