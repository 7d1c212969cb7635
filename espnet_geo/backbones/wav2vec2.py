"""wav2vec2 with CTC, XLS-R and MMS included, through transformers.

The convolutions over the waveform stay frozen, so their output serves as the stored features.
"""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from espnet_geo.backbones.base import (
    Choices,
    Loss,
    TrainingDefaults,
    Vocabulary,
    model_name,
    padded,
)
from espnet_geo.backbones.tokens import Tokens, case_of
from espnet_geo.backbones.transformers_base import CONFIG, WEIGHTS, TransformersBackbone
from espnet_geo.errors import InputError, refused_as
from espnet_geo.files import read_json, write_json
from espnet_geo.formats.utterance import Utterance
from espnet_geo.nn.cpu_kernels import OneDnnLinear, linear
from espnet_geo.nn.low_rank import set_lengths
from espnet_geo.nn.targets import LayerNames
from espnet_geo.nn.view import view
from espnet_geo.nn.weights import State, read_weights

VOCAB, TOKENIZER = "vocab.json", "tokenizer_config.json"
_SETTINGS = (
    "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "hidden_act",
    "layer_norm_eps", "do_stable_layer_norm", "adapter_attn_dim", "add_adapter",
    "feat_extract_norm", "feat_extract_activation", "conv_dim", "conv_stride", "conv_kernel",
    "conv_bias", "num_conv_pos_embeddings", "num_conv_pos_embedding_groups",
    "hidden_dropout", "activation_dropout", "attention_dropout", "feat_proj_dropout",
)  # fmt: skip
# Masking is the recipe's job, and a dropped layer's adapters would get no gradient.
_FIXED = {"mask_time_prob": 0.0, "layerdrop": 0.0, "attn_implementation": "sdpa"}
_PRETRAINING_KEYS = ("masked_spec_embed", "quantizer.", "project_q.", "project_hid.")

log = logging.getLogger(__name__)


@dataclass
class Characters(Tokens):
    tokens: list[str]
    blank: str = "<pad>"
    unknown: str = "<unk>"
    space: str = "|"
    writes_lower_case: bool = False  # though its tokens are capitals

    def __post_init__(self) -> None:
        # A row of the CTC layer that has no token is named as the unknown one, after the real one.
        self.ids = {token: number for number, token in reversed(list(enumerate(self.tokens)))}
        self.unknown_id, self.spaces = self.ids[self.unknown], (self.space,)
        self._recase = case_of(self.tokens)

    def encode(self, text: str) -> list[int]:
        parts = (self._recase(part).replace(" ", self.space) for part in text.split("<unk>"))
        spelt = [[self.ids.get(letter, self.unknown_id) for letter in part] for part in parts]
        return [number for part in spelt for number in (self.unknown_id, *part)][1:]

    def names(self, ids: Sequence[int]) -> list[str]:
        return [self.tokens[number] for number in ids]

    def decode(self, ids: Sequence[int]) -> str:
        text = "".join(" " if name == self.space else name for name in self.names(ids)).strip()
        return text.lower() if self.writes_lower_case else text

    def adding(self, characters: str) -> "Characters":
        """These tokens, and then the new ones. Capitals become small letters, as IPA has none."""
        tokens = self.tokens
        if self._recase is str.upper:
            tokens = [token.lower() if len(token) == 1 else token for token in tokens]
        new = [character for character in characters if character not in tokens]
        return replace(self, tokens=tokens + new, writes_lower_case=False)


class Wav2Vec2Backbone(TransformersBackbone):
    title, model_type, key_prefix = "wav2vec2", "wav2vec2", "wav2vec2."
    saved_files = (CONFIG, VOCAB, WEIGHTS)
    choice_names = ("language", "characters")  # MMS's language, and what the vocabulary gains
    fit_tables = ("text",)
    layer_names = LayerNames(
        adaptable=r"encoder\.layers\..*",
        front_end=r"feature_projection",
        attention_output=r"encoder\..*\.attention\.out_proj",
        attention_query_value=r"encoder\..*\.attention\.[qv]_proj",
    )
    keeps_wer_narrowed = False
    default_config = "wav2vec2"
    # Only fine-tuning trains the CTC layer, so every size has it.
    training_defaults = (
        TrainingDefaults(0.25, 6, 16, 1e-3, batch_seconds=10, masked=False, finetuning_passes=12),
        TrainingDefaults(2, 3, 32, 1e-3, batch_seconds=20, masked=False, finetuning_passes=6),
        TrainingDefaults(50, 3, 64, 5e-4, batch_seconds=120, masked=False, finetuning_passes=5),
        TrainingDefaults(math.inf, 2, 128, 5e-4, 480, masked=False, finetuning_passes=3),
    )
    has_decoder = False
    stride, _memories = 1, 0
    _unpacked = ("feature_projection.", "lm_head")
    tokens: Characters

    def _build(self, choices: Choices) -> None:
        import transformers as hf

        settings = self._settings(_SETTINGS)
        if settings.get("add_adapter"):
            raise InputError(f"{self._folder / CONFIG}: add_adapter is true; supported: false")
        state = {k: t for k, t in self._read_state().items() if not k.startswith(_PRETRAINING_KEYS)}
        config = hf.Wav2Vec2Config.from_dict(settings | _FIXED)
        self.width, self.blocks = config.hidden_size, config.num_hidden_layers
        self._choose_language(choices.get("language"), state)
        self.has_ctc = "lm_head.weight" in state or "characters" in choices
        self.tokens = self._read_tokens(state)
        if "characters" in choices:
            self.tokens = self.tokens.adding(choices["characters"])
        size = len(self.tokens.tokens)
        with torch.device("meta"):
            model = hf.Wav2Vec2Model(config)
            model.lm_head = nn.Linear(self.width, size)
        self._set_model(model, state | self._ctc_layer(state, size))
        # The search needs an end token, which `ctc_logits` adds.
        self.vocabulary = Vocabulary(size + 1, size, size, self.tokens.ids[self.tokens.blank])
        self._extractor = hf.Wav2Vec2FeatureExtractor.from_pretrained(
            self._folder, local_files_only=True
        )
        self.sample_rate = self._extractor.sampling_rate
        self._reach, self._hop = 1, 1
        for kernel, stride in zip(config.conv_kernel, config.conv_stride, strict=True):
            self._reach += (kernel - 1) * self._hop
            self._hop *= stride
        self.features_per_second = self._extractor.sampling_rate / self._hop
        self.default_targets = ["feed_forward"]
        self.default_search = {"greedy": True}  # with no language model, a beam gains nothing

    def _choose_language(self, language: str | None, state: dict[str, Tensor]) -> None:
        """MMS has a vocabulary, a CTC layer and small layers of its own for each language."""
        tokenizer = self._folder / TOKENIZER
        stored = read_json(tokenizer).get("target_lang") if tokenizer.is_file() else None
        self.choice = language or stored or ""
        if not language or language == stored:
            return
        if not stored:
            raise InputError(f"{self.origin}: offers no choice of language; leave it out")
        if language not in (known := read_json(self._folder / VOCAB)):
            raise InputError(
                f"{self.origin}: has no language {language}; "
                f"use a code from its {VOCAB}, such as {min(known)}"
            )
        path = self._folder / f"adapter.{language}.safetensors"
        if not path.is_file() and self.origin != self._folder.name:  # a download
            from huggingface_hub import snapshot_download

            with refused_as(f"{self.origin}: Hugging Face does not give {path.name}"):
                snapshot_download(
                    model_name(self._folder), revision=self._folder.name, allow_patterns=[path.name]
                )
        state |= {key.removeprefix(self.key_prefix): t for key, t in read_weights(path)[0].items()}

    def _read_tokens(self, state: State) -> Characters:
        from transformers import Wav2Vec2CTCTokenizer

        if "lm_head.weight" not in state:  # it was only pretrained
            return Characters(["<pad>", "<unk>", "|"])
        if not (self._folder / VOCAB).is_file():
            raise InputError(f"{self._folder}: has no {VOCAB}; copy it from where this came from")
        config = self._folder / TOKENIZER
        if config.is_file() and "Phoneme" in read_json(config).get("tokenizer_class", ""):
            raise InputError(f"{config}: spells in phonemes; supported are characters")
        own = Wav2Vec2CTCTokenizer.from_pretrained(
            self._folder, target_lang=self.choice or None, local_files_only=True
        )
        tokens = own.convert_ids_to_tokens(list(range(len(state["lm_head.weight"]))))
        blank, unknown, space = map(str, (own.pad_token, own.unk_token, own.word_delimiter_token))
        return Characters(tokens, blank, unknown, space, own.do_lower_case)

    def _ctc_layer(self, state: State, size: int) -> dict[str, Tensor]:
        """A new token starts near the mean of the old ones, so it is not yet written."""
        weight = state.get("lm_head.weight", torch.zeros(0, self.width)).float()
        bias = state.get("lm_head.bias", torch.zeros(0)).float()
        new, generator = size - len(bias), torch.Generator().manual_seed(0)
        rows = weight.mean(dim=0).nan_to_num() + 0.02 * torch.randn(
            new, self.width, generator=generator
        )
        biases = bias.mean().nan_to_num().expand(new)
        return {
            "lm_head.weight": torch.cat([weight, rows]),
            "lm_head.bias": torch.cat([bias, biases]),
        }

    def fit_to(self, train: Sequence[Utterance]) -> Choices:
        """A new vocabulary, if the text has characters that this one cannot spell."""
        used = {letter for u in train for letter in u.text.replace("<unk>", "")} - {" "}
        if self.tokens.space in used:
            raise InputError(
                f"the text has {self.tokens.space!r}, which stands for a space; replace it"
            )
        if self.has_ctc and self.tokens.unknown_id not in self.tokens.encode(" ".join(used)):
            return {}
        new = self.tokens.adding("".join(sorted(used))).tokens[len(self.tokens.tokens) :]
        log.info(f"  The vocabulary gains {len(new)} characters: {' '.join(new)}")
        return {"characters": "".join(new)}

    def _stored_key(self, key: str) -> str:
        return key if key.startswith("lm_head.") else self.key_prefix + key

    def _save_side_files(self, folder: Path) -> None:
        tokens, language = self.tokens, self.choice or None
        sizes = {"vocab_size": len(tokens.tokens), "pad_token_id": self.vocabulary.blank}
        config = read_json(self._folder / CONFIG) | sizes | {"architectures": ["Wav2Vec2ForCTC"]}
        write_json(folder / CONFIG, config)
        write_json(folder / "preprocessor_config.json", self._extractor.to_dict())
        vocab = dict(sorted(tokens.ids.items(), key=lambda item: item[1]))
        write_json(folder / VOCAB, {language: vocab} if language else vocab)
        tokenizer = {
            "tokenizer_class": "Wav2Vec2CTCTokenizer",
            "pad_token": tokens.blank,
            "unk_token": tokens.unknown,
            "word_delimiter_token": tokens.space,
            "do_lower_case": tokens.writes_lower_case,
            "target_lang": language,
        }
        write_json(folder / TOKENIZER, tokenizer)

    def trainable_parameters(self) -> Iterable[nn.Parameter]:
        named = self.model.named_parameters()
        return [weight for name, weight in named if not name.startswith("feature_extractor.")]

    def _features(self, speech: Tensor) -> Tensor | None:
        if len(speech) < self._reach:
            return None
        if self._extractor.do_normalize:
            speech = functional.layer_norm(speech, speech.shape, eps=1e-7)
        frames: Tensor = self.model.feature_extractor(speech[None].to(self.dtype))[0]
        return frames.t().float().contiguous()

    def subsample(self, features: Tensor, model: Any = None) -> Tensor:
        projection = (model or self.model).feature_projection
        frames: Tensor = projection(features.to(self.device, self.dtype))[0]
        return frames

    def _encode(self, encoder: Any, frames: Tensor, lengths: Tensor) -> Tensor:
        set_lengths(encoder, lengths)
        unpadded = torch.arange(frames.size(1), device=frames.device) < lengths[:, None]
        encoded: Tensor = encoder(frames, attention_mask=unpadded).last_hidden_state
        return encoded

    def encode(
        self, model: Any, frames: Sequence[Tensor], block: int | None = None
    ) -> list[Tensor]:
        encoder = view(model.encoder, {"layers": model.encoder.layers[:block]})
        for module in encoder.modules():
            if type(module) is nn.Linear:
                module.__class__ = OneDnnLinear
        encoded = self._encode(encoder, *padded(frames))
        return [row[:length] for row, length in zip(encoded, map(len, frames), strict=True)]

    def ctc_logits(self, encoded: Tensor) -> Tensor:
        logits = linear(encoded, self.model.lm_head.weight, self.model.lm_head.bias).float()
        return functional.pad(logits, (0, 1), value=-math.inf)

    def frame_clock(self) -> tuple[float, float]:
        return self._reach / 2 / self._extractor.sampling_rate, 1 / self.features_per_second

    def loss(
        self, model: Any, features: Tensor, lengths: Tensor, text: Tensor, text_lengths: Tensor
    ) -> Loss:
        encoded = self._encode(model.encoder, model.feature_projection(features)[0], lengths)
        # (frames, utterances, tokens). A text that does not fit into its frames counts as 0.
        scores = model.lm_head(encoded).float().log_softmax(dim=2).transpose(0, 1)
        blank = self.vocabulary.blank
        total = functional.ctc_loss(
            scores, text[text >= 0], lengths, text_lengths, blank, "sum", zero_infinity=True
        )
        loss = total[None] / len(text)
        return loss, {"loss": loss.detach()}, text_lengths.new_tensor([len(text)])
