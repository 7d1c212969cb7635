"""Whisper as a backbone."""

import copy
import json
import logging
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from espnet_geo.backbones import transformers_base
from espnet_geo.backbones.base import Choices, Encoded, Loss, TrainingDefaults, Vocabulary, padded
from espnet_geo.backbones.transformers_base import TransformersBackbone
from espnet_geo.backbones.whisper.features import LogMel
from espnet_geo.backbones.whisper.model import Sizes, Whisper
from espnet_geo.backbones.whisper.tokens import (
    GENERATION,
    TOKENIZER,
    WhisperTokens,
    read_generation,
)
from espnet_geo.errors import InputError, nearest
from espnet_geo.files import write_text
from espnet_geo.formats import kaldi
from espnet_geo.formats.utterance import Utterance
from espnet_geo.nn.cpu_kernels import packed_linear
from espnet_geo.nn.low_rank import mixes_frames, set_lengths
from espnet_geo.nn.merging import without_repeats
from espnet_geo.nn.scorers.cached_decoder import Attention, Block, CachedDecoder
from espnet_geo.nn.scorers.keys_values import ByteKeysValues, KeysValues, has_byte_tables
from espnet_geo.nn.targets import LayerNames
from espnet_geo.nn.view import view
from espnet_geo.nn.weights import StreamedState, fingerprint

_LEAST_SAMPLES = 800
LEAST_MERGING_BLOCKS = 6  # a shallower encoder would save little
LANGUAGE_UTTERANCES = 8  # from which a language is found

log = logging.getLogger(__name__)


def _attention(layer: Any) -> Attention:
    return Attention(layer.heads, layer.q_proj, layer.k_proj, layer.v_proj, layer.out_proj)


def _block(layer: Any) -> Block:
    return Block(
        (layer.self_attn_layer_norm, layer.encoder_attn_layer_norm, layer.final_layer_norm),
        (_attention(layer.self_attn), _attention(layer.encoder_attn)),
        layer.feed_forward,
    )


class WhisperBackbone(TransformersBackbone):
    title, model_type, key_prefix = "Whisper", "whisper", "model."
    saved_files = (transformers_base.CONFIG, GENERATION, transformers_base.WEIGHTS)
    choice_names = ("language",)  # without one, here or in the folder, each utterance's is detected
    fit_tables = kaldi.SPEECH_TABLES
    layer_names = LayerNames(
        adaptable=r"(encoder|decoder)\..*",
        front_end=r"encoder\.conv[12]",
        attention_output=r"encoder\..*\.self_attn\.out_proj",
        attention_query_value=r"encoder\..*\.self_attn\.[qv]_proj",
    )
    default_config = "whisper"
    # Masking helped with minutes of speech and hurt with an hour.
    training_defaults = (
        TrainingDefaults(0.25, passes=3, rank=16, lr=5e-4, batch_seconds=5),
        TrainingDefaults(2, passes=2, rank=32, lr=7e-4, batch_seconds=5, masked=False),
        TrainingDefaults(10, passes=2, rank=32, lr=7e-4, batch_seconds=60, masked=False),
        TrainingDefaults(50, passes=2, rank=64, lr=5e-4, batch_seconds=240, masked=False),
        TrainingDefaults(math.inf, passes=2, rank=128, lr=5e-4, batch_seconds=480, masked=False),
    )
    # Each utterance is padded to 30 s, so few fit in memory, and a CPU gains nothing from two.
    training_batch: ClassVar = {"cpu": 1, "cuda": 2}
    has_ctc, has_decoder = False, True
    batch_bytes = 1_000_000_000
    _also_linear = ("decoder.embed_tokens",)

    @classmethod
    def files(cls, folder: Path) -> list[Path]:
        # transformers would make an empty tokenizer, which decodes everything to nothing.
        has_parts = (folder / "vocab.json").is_file() and (folder / "merges.txt").is_file()
        if not (has_parts or (folder / TOKENIZER).is_file()):
            raise InputError(f"{folder}: has no {TOKENIZER}; copy it from the original Whisper")
        return super().files(folder)

    def _build(self, choices: Choices) -> None:
        state, config = self._read_state(mapped=True), Sizes(**self._settings(Sizes._fields))
        output = state.get("proj_out.weight")
        if output is not None and output.equal(state.get("decoder.embed_tokens.weight", output)):
            del state["proj_out.weight"]
        with torch.device("meta"):
            model = Whisper(config)
        self._set_model(model, state)
        self._unread = self._streamed_state()
        self.tokens = tokens = WhisperTokens(self._folder)
        self._log_mel = log_mel = LogMel.read(self._folder)
        self._generation = generation = read_generation(self._folder, tokens.tokenizer)
        start, eos = generation["no_timestamps_token_id"], generation["eos_token_id"]
        self._languages: dict[str, int] = generation.get("lang_to_id") or {}
        if language := choices.get("language") or generation.get("language"):
            self._choose(language)
        prompt = 4 if self._languages else 2
        steps = config.max_target_positions - prompt
        self.vocabulary = Vocabulary(config.vocab_size, start, eos, most_steps=steps, may_loop=True)
        self.alignment_heads = generation.get("alignment_heads") or ()
        depth, heads = config.decoder_layers, config.decoder_attention_heads
        if any(block >= depth or head >= heads for block, head in self.alignment_heads):
            self.alignment_heads = ()  # those of the model that it was distilled from
        self.width, self.blocks = config.d_model, config.encoder_layers
        self.stride, self._memories = 2, config.decoder_layers
        self.sample_rate, self.max_seconds = log_mel.sampling_rate, log_mel.chunk_length
        self.features_per_second = log_mel.sampling_rate / log_mel.hop_length
        self.padded_features = log_mel.padded_frames
        self.default_targets = ["encoder.*.fc?", "encoder_attn"]
        self.default_search = {"beam_size": 1}

    @cached_property
    def fingerprint(self) -> str:
        if isinstance(self._unread, StreamedState):
            return self._unread.fingerprint
        return fingerprint(self.model.state_dict())

    def place_weights(self, device: str, dtype: torch.dtype) -> None:
        """With int8 the linear layers' weights stay mapped, and take no memory unless saved."""
        is_int8 = self.precision == "int8"
        for path, layer in self.model.named_modules():
            for name, weight in layer.named_parameters(path, recurse=False):
                if not (is_int8 and isinstance(layer, nn.Linear) and weight is layer.weight):
                    is_wide = self._is_wide(path) and path != "decoder.embed_tokens"
                    own = torch.float32 if is_wide else dtype
                    weight.data = self._unread.get(name, weight.data).to(device, own)
        if not is_int8:
            self._unread = {}

    def _is_wide(self, path: str) -> bool:
        """A narrow beam's products are so small that bfloat16's overhead outweighs its gain."""
        return self.precision == "int8" and path.startswith("decoder.")

    def dtype_at(self, path: str) -> torch.dtype:
        return torch.float32 if self._is_wide(path) else self.dtype

    def _prepack(self, path: str, layer: Any) -> None:
        kept = layer.weight.data
        if isinstance(layer, nn.Linear):
            layer.weight.data = self._unread.get(f"{path}.weight", kept)
        super()._prepack(path, layer)
        layer.weight.data = kept

    def to(self, device: str, precision: str = "float32") -> Self:
        super().to(device, precision)
        self._unread = {}
        return self

    def with_own_encoder(self) -> Self:
        twin = super().with_own_encoder()
        twin._unread = {}  # it will get other weights
        return twin

    def _choose(self, language: str) -> None:
        code = language.lower().strip("<|>")
        known = [token.strip("<|>") for token in self._languages] or ["en"]
        if code not in known:
            # Slow to import.
            from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

            if (code := TO_LANGUAGE_CODE.get(code, "")) not in known:
                wrong = language + nearest(language, [*known, *TO_LANGUAGE_CODE])
                raise InputError(f"{self.origin}: has no language {wrong}; use {', '.join(known)}")
        if self._languages:
            self._generation |= {"language": code, "task": "transcribe"}
            self.choice = code

    def fit_to(self, train: Sequence[Utterance]) -> Choices:
        """One language for the whole corpus, where it would guess for each utterance."""
        if self.choice or not self._languages:
            return {}
        sample = train[:: math.ceil(len(train) / LANGUAGE_UTTERANCES)]
        features = (self.features(speech) for _, speech in self.inputs(sample))
        with torch.inference_mode():
            encoded = [self.encode(self.model, [mel])[0] for mel in features if mel is not None]
        if not encoded:
            raise InputError("the turns are too short to tell their language; give --language")
        best, prob = self._likeliest_language(encoded)
        log.info(f"  Language: {best} ({prob:.0%}). If that is wrong, give --language.")
        return {"language": best}

    @torch.inference_mode()
    def _likeliest_language(self, encoded: Sequence[Tensor]) -> tuple[str, float]:
        ids = list(self._languages.values())
        logits = (self._started(self.model, *padded([own]))[1][0] for own in encoded)
        probs = torch.stack([own[ids].float().softmax(dim=0) for own in logits]).mean(dim=0)
        return list(self._languages)[int(probs.argmax())].strip("<|>"), float(probs.max())

    def for_recording(self, language: str | None) -> Self:
        if self.choice or not self._languages:
            return self
        own = copy.copy(self)
        own._generation, own.awaits_language = dict(self._generation), not language
        if language:
            own._choose(language)
        return own

    def find_language(self, encoded: Sequence[Tensor]) -> None:
        sample = encoded[:: math.ceil(len(encoded) / LANGUAGE_UTTERANCES)]
        self._choose(self._likeliest_language(sample)[0])
        self.awaits_language = False

    def frame_clock(self) -> tuple[float, float]:
        step = self.stride / self.features_per_second
        return step / 2, step

    def allow_tokens(self, token_ids: Collection[int]) -> None:
        for name in ("suppress_tokens", "begin_suppress_tokens"):
            banned = self._generation.get(name) or []
            self._generation[name] = [token for token in banned if token not in token_ids]

    def _save_side_files(self, folder: Path) -> None:
        super()._save_side_files(folder)
        write_text(folder / GENERATION, json.dumps(self._generation, indent=1))

    def trainable_parameters(self) -> Iterable[nn.Parameter]:
        sinusoids = self.model.encoder.embed_positions.weight
        return [parameter for parameter in self.model.parameters() if parameter is not sinusoids]

    def _features(self, speech: Tensor) -> Tensor | None:
        return self._log_mel(speech) if len(speech) >= _LEAST_SAMPLES else None

    def subsample(self, features: Tensor, model: Any = None) -> Tensor:
        return features.to(self.device)

    @property
    def merges_frames(self) -> bool:
        return self.is_auto and self.precision == "int8" and self.blocks >= LEAST_MERGING_BLOCKS

    def encode_for_search(self, model: Any, frames: Sequence[Tensor]) -> list[Encoded]:
        if not self.merges_frames or mixes_frames(model.encoder):
            return super().encode_for_search(model, frames)
        return [Encoded(model.encoder.merged(self._log_mel.padded(mel))) for mel in frames]

    def encode(
        self, model: Any, frames: Sequence[Tensor], block: int | None = None
    ) -> list[Tensor]:
        """The decoder attends to the padding too, so all 30 s are returned."""
        encoder = view(model.encoder)
        set_lengths(encoder, torch.tensor([len(mel) // 2 for mel in frames], device=self.device))
        return list(encoder(torch.stack([*map(self._log_mel.padded, frames)]), block))

    def encode_unadapted(self, frames: Sequence[Tensor], block: int | None = None) -> list[Tensor]:
        encoded = super().encode_unadapted(frames, block)
        return [row[: len(mel) // 2].clone() for row, mel in zip(encoded, frames, strict=True)]

    def encode_blocks(
        self, frames: Sequence[Tensor], blocks: Sequence[int], to_the_end: bool = False
    ) -> Iterator[tuple[Tensor, Tensor | None]]:
        """With no padding, which only the decoder needs."""
        encoder = self.model.encoder
        for mel in frames:
            x, outputs = encoder.embed(mel.t()[None]), []
            for number, block in enumerate(encoder.layers[: blocks[-1]], 1):
                x = block(x)
                outputs += [x] if number in blocks else []
            yield torch.cat(outputs), None

    def _prompts(self, after_start: Any, count: int) -> Tensor:
        """(utterances, tokens) between the start and the token that asks for no timestamps.

        `after_start` gives the logits after the start token, from which the language is detected.
        """
        if not self._languages:
            return torch.zeros(count, 0, dtype=torch.long, device=self.device)
        if code := self._generation.get("language"):
            language = torch.full((count,), self._languages[f"<|{code}|>"], device=self.device)
        else:
            choices = torch.tensor(sorted(self._languages.values()), device=self.device)
            language = choices[after_start()[:, choices].argmax(dim=1)]
        task = torch.full_like(language, self._generation["task_to_id"]["transcribe"])
        return torch.stack([language, task], dim=1)

    def _start(self, count: int) -> Tensor:
        start = self._generation["decoder_start_token_id"]
        return torch.full((count, 1), start, device=self.device)

    def _started(
        self, model: Any, encoded: Tensor, lengths: Tensor
    ) -> tuple[CachedDecoder, Tensor]:
        """A decoder that has taken in the start token, and the logits that follow it."""
        decoder, first_text = view(model.decoder), 3 if self._languages else 1
        banned = self._generation.get("suppress_tokens") or []
        at_first = self._generation.get("begin_suppress_tokens") or []
        never, not_first = (lengths.new_tensor(ids) for ids in (banned, banned + at_first))

        def embed(tokens: Tensor, position: int) -> Tensor:
            x: Tensor = decoder.embed_tokens(tokens) + decoder.embed_positions.weight[position]
            return x

        def logits(x: Tensor) -> Tensor:
            return packed_linear(decoder.embed_tokens, decoder.layer_norm(x))

        def output(x: Tensor, position: int) -> Tensor:
            ids = not_first if position == first_text else never
            return logits(x).index_fill_(2, ids, -torch.inf)

        blocks = [*map(_block, decoder.layers)]
        stored_as = ByteKeysValues if self.precision == "int8" and has_byte_tables() else KeysValues
        memory, groups = without_repeats(encoded) if self.merges_frames else (encoded, None)
        memories = [memory.to(decoder.layer_norm.weight.dtype)]
        cached = CachedDecoder(decoder, blocks, embed, output, memories, lengths, stored_as, groups)
        return cached, logits(cached.feed(self._start(len(encoded)))[:, 0])

    def decoder(self, model: Any, encoded: Tensor, lengths: Tensor) -> CachedDecoder:
        cached, after_start = self._started(model, encoded, lengths)
        no_speech = self.vocabulary.sos - 1  # it precedes <|notimestamps|> in every vocabulary
        cached.no_speech = after_start.float().softmax(dim=1)[:, no_speech].tolist()
        for tokens in self._prompts(lambda: after_start, len(encoded)).t():
            cached.feed(tokens[:, None])
        return cached

    def loss(
        self, model: Any, features: Tensor, lengths: Tensor, text: Tensor, text_lengths: Tensor
    ) -> Loss:
        count, (_, sos, eos, _, steps, _) = len(text), self.vocabulary
        unpadded = [mel[:length] for mel, length in zip(features, lengths, strict=True)]
        logits = partial(model.decoder, encoded=torch.stack(self.encode(model, unpadded)))
        with torch.no_grad():
            prompts = self._prompts(lambda: logits(self._start(count))[:, 0], count)
        ended = functional.pad(text, (0, 1), value=-1).scatter(1, text_lengths[:, None], eos)
        wanted = ended[:, :steps]
        given = functional.pad(wanted[:, :-1].clamp(min=0), (1, 0), value=sos)
        tokens = torch.cat([self._start(count), prompts, given], dim=1)
        scores = logits(tokens, skip=1 + prompts.size(1))
        scores, wanted = scores.flatten(0, 1), wanted.flatten()
        total = functional.cross_entropy(scores, wanted, ignore_index=-1, reduction="sum")
        loss = total[None] / count
        return loss, {"loss": loss.detach()}, text_lengths.new_tensor([count])
