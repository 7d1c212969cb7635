"""Whisper, through transformers."""

import json
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import WhisperConfig, WhisperFeatureExtractor, WhisperModel, WhisperTokenizer
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from espnet_geo.backbones import model_files
from espnet_geo.backbones.base import Backbone, Loss, Vocabulary
from espnet_geo.backbones.cached_decoder import Attention, Block, CachedDecoder
from espnet_geo.backbones.sources import model_name, refuse_other_than_whisper
from espnet_geo.backbones.whisper_generation import read_generation
from espnet_geo.data.text import clean_text
from espnet_geo.errors import InputError, first_line
from espnet_geo.files import copy_file, read_json, write_text
from espnet_geo.nn.low_rank import tell_lengths
from espnet_geo.nn.products import QuickLinear, attend_head, product_with, suits_onednn
from espnet_geo.nn.view import view
from espnet_geo.nn.weights import State, load_strictly, read_weights, write_weights

# Only sizes are taken from config.json: other settings can name code to fetch and run.
_SIZES = (
    "vocab_size", "num_mel_bins", "d_model", "encoder_layers", "encoder_attention_heads",
    "encoder_ffn_dim", "decoder_layers", "decoder_attention_heads", "decoder_ffn_dim",
    "max_source_positions", "max_target_positions", "pad_token_id",
)  # fmt: skip
# Scaled log-mel values are clamped to this range below their peak, and to this floor.
_RANGE, _FLOOR = 2.0, -1.5
_LEAST_SAMPLES = 800


class WhisperTokens:
    unknown_id = -1  # any text can be spelt in bytes

    def __init__(self, folder: Path) -> None:
        model_files.refuse_missing_tokenizer(folder)
        self._tokenizer = WhisperTokenizer.from_pretrained(folder, local_files_only=True)

    def ids_by_name(self) -> dict[str, int]:
        return dict(self._tokenizer.get_vocab())

    def encode(self, text: str) -> list[int]:
        plain = {"add_special_tokens": False, "split_special_tokens": True}
        return list(self._tokenizer.encode(f" {text}", **plain)) if text else []

    def names(self, ids: Sequence[int]) -> list[str]:
        return list(self._tokenizer.convert_ids_to_tokens(list(ids)))

    def decode(self, ids: Sequence[int]) -> str:
        plain = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return clean_text(str(self._tokenizer.decode(list(ids), **plain)))


def _load_model(folder: Path) -> Any:
    refuse_other_than_whisper(config := folder / model_files.WHISPER_CONFIG)
    sizes = {name: value for name, value in read_json(config).items() if name in _SIZES}
    with torch.device("meta"):
        model: Any = WhisperModel(WhisperConfig(**sizes, attn_implementation="sdpa"))  # type: ignore[call-arg]
    state: dict[str, Tensor] = {}
    for path in (files := model_files.whisper_weights(folder)):
        state |= {key.removeprefix("model."): t for key, t in read_weights(path)[0].items()}
    if (output := state.get("proj_out.weight")) is not None and torch.equal(
        output, state.get("decoder.embed_tokens.weight", output)
    ):
        del state["proj_out.weight"]
    load_strictly(model.to_empty(device="cpu"), state, files[0], config)
    return model.eval().requires_grad_(False)


class _EncoderAttention(nn.Module):
    def forward(self: Any, hidden_states: Tensor, **_: Any) -> tuple[Tensor, None]:
        q, k, v = (
            project(hidden_states).unflatten(2, (self.num_heads, -1))
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        q *= self.scaling
        for row, head in product(range(len(q)), range(self.num_heads)):
            q[row, :, head] = attend_head(*(x[row, :, head] for x in (q, k, v)))
        return self.out_proj(q.flatten(2)), None


def _quick(own_view: Any) -> Any:
    for module in own_view.modules():
        if type(module) is nn.Linear:
            module.__class__ = QuickLinear
        elif type(module).__name__ == "WhisperEncoderLayer" and suits_onednn(
            module.final_layer_norm.weight
        ):
            module.self_attn.__class__ = _EncoderAttention
            del module.activation_fn
            module.activation_fn = torch.ops.aten.gelu_  # in place
    return own_view


def _attention(layer: Any) -> Attention:
    return Attention(layer.num_heads, layer.q_proj, layer.k_proj, layer.v_proj, layer.out_proj)


def _block(layer: Any) -> Block:
    return Block(
        (layer.self_attn_layer_norm, layer.encoder_attn_layer_norm, layer.final_layer_norm),
        (_attention(layer.self_attn), _attention(layer.encoder_attn)),
        lambda x: layer.fc2(functional.gelu(layer.fc1(x))),
    )


class WhisperBackbone(Backbone):
    has_ctc, has_decoder = False, True
    batch_bytes = 1_000_000_000

    def __init__(self, folder: Path, language: str | None = None) -> None:
        """Without a language, here or in the folder, it is detected for each utterance."""
        self._folder, self.origin = folder, model_name(folder)
        try:
            self.model = _load_model(folder)
            self.tokens = tokens = WhisperTokens(folder)
            self._extractor = WhisperFeatureExtractor.from_pretrained(folder, local_files_only=True)
            self._generation = generation = read_generation(folder, tokens.ids_by_name())
            start, eos = generation["no_timestamps_token_id"], generation["eos_token_id"]
        except InputError:
            raise
        except Exception as error:  # transformers reports bad files with many types
            raise InputError(f"{folder}: is no whole Whisper model: {first_line(error)}") from error
        self.model.decoder.embed_tokens.is_also_output = True
        self._languages: dict[str, int] = generation.get("lang_to_id") or {}
        self._choose(language or generation.get("language"))
        config = self.model.config
        prompt = 4 if self._languages else 2
        steps = config.max_target_positions - prompt
        self.vocabulary = Vocabulary(config.vocab_size, start, eos, most_steps=steps)
        self.width, self.blocks = config.d_model, config.encoder_layers
        self.stride, self._memories = 2, config.decoder_layers
        self.sample_rate, self.max_seconds = (
            self._extractor.sampling_rate,
            self._extractor.chunk_length,
        )
        self.features_per_second = self._extractor.sampling_rate / self._extractor.hop_length
        self.padded_features = self._extractor.nb_max_frames
        self.default_targets = ["encoder.*.fc?", "encoder_attn"]
        self.default_search = {"beam_size": 1}

    def _choose(self, language: str | None) -> None:
        if language:
            code = TO_LANGUAGE_CODE.get(language.lower(), language.lower().strip("<|>"))
            known = [token.strip("<|>") for token in self._languages] or ["en"]
            if code not in known:
                raise InputError(
                    f"{self.origin}: has no language {language}; use {', '.join(known)}"
                )
            if self._languages:
                self._generation |= {"language": code, "task": "transcribe"}
                self.choice = code

    @property
    def detects_language(self) -> bool:
        return bool(self._languages) and not self.choice

    @torch.inference_mode()
    def language_probs(self, features: Tensor) -> dict[str, float]:
        [encoded] = self.encode(self.model, [features])
        logits = self._logits(self.model, encoded[None], self._start(1))[0, 0]
        probs = logits[list(self._languages.values())].softmax(dim=0).tolist()
        return {name.strip("<|>"): p for name, p in zip(self._languages, probs, strict=True)}

    def allow_tokens(self, token_ids: Collection[int]) -> None:
        for name in ("suppress_tokens", "begin_suppress_tokens"):
            self._generation[name] = [
                banned for banned in self._generation.get(name) or [] if banned not in token_ids
            ]

    def save(self, folder: Path, state: State | None = None, portable: bool = False) -> None:
        for path in filter(
            Path.is_file, map(self._folder.joinpath, model_files.WHISPER_SIDE_FILES)
        ):
            copy_file(path, folder / path.name)
        write_text(folder / model_files.WHISPER_GENERATION, json.dumps(self._generation, indent=1))
        tensors = {f"model.{key}": t for key, t in (state or self.model.state_dict()).items()}
        write_weights(folder / model_files.SAFE_WEIGHTS, tensors)

    def trainable_parameters(self) -> Iterable[nn.Parameter]:
        sinusoids = self.model.encoder.embed_positions.weight
        return [parameter for parameter in self.model.parameters() if parameter is not sinusoids]

    def _features(self, speech: Tensor) -> Tensor | None:
        """Only the frames that hear the audio. The rest of the 30 s follows from them."""
        if len(speech) < _LEAST_SAMPLES:
            return None
        extractor = self._extractor
        mel = extractor(speech.cpu().numpy(), sampling_rate=self.sample_rate, return_tensors="pt")
        heard = -(-(len(speech) + extractor.n_fft // 2) // extractor.hop_length)
        features: Tensor = mel.input_features[0, :, :heard].t().contiguous().to(self.device)
        return features

    def subsample(self, features: Tensor, model: Any = None) -> Tensor:
        return features.to(self.device)

    def encode(
        self, model: Any, frames: Sequence[Tensor], block: int | None = None
    ) -> list[Tensor]:
        """The decoder attends to the padding too, so all 30 s are returned."""
        silences = (max(_FLOOR, float(mel.max()) - _RANGE) for mel in frames)
        whole = [
            functional.pad(mel.t(), (0, self.padded_features - len(mel)), value=silence)
            for mel, silence in zip(frames, silences, strict=True)
        ]
        encoder = _quick(view(model.encoder, {"layers": model.encoder.layers[:block]}))
        tell_lengths(encoder, torch.tensor([len(mel) // 2 for mel in frames], device=self.device))
        return list(encoder(torch.stack(whole).to(encoder.conv1.weight.dtype)).last_hidden_state)

    def listen(self, frames: Sequence[Tensor], block: int | None = None) -> list[Tensor]:
        encoded = super().listen(frames, block)
        return [row[: len(mel) // 2].clone() for row, mel in zip(encoded, frames, strict=True)]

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
        return torch.full(
            (count, 1), self._generation["decoder_start_token_id"], device=self.device
        )

    def decoder(self, model: Any, encoded: Tensor, lengths: Tensor) -> CachedDecoder:
        decoder, first_text = _quick(view(model.decoder)), 3 if self._languages else 1
        banned = self._generation.get("suppress_tokens") or []
        at_first = self._generation.get("begin_suppress_tokens") or []
        never, not_first = (lengths.new_tensor(ids) for ids in (banned, banned + at_first))

        def embed(tokens: Tensor, position: int) -> Tensor:
            x: Tensor = decoder.embed_tokens(tokens) + decoder.embed_positions.weight[position]
            return x

        def logits(x: Tensor) -> Tensor:
            return product_with(decoder.embed_tokens, decoder.layer_norm(x))

        def output(x: Tensor, position: int) -> Tensor:
            return logits(x).index_fill_(
                2, not_first if position == first_text else never, -torch.inf
            )

        blocks = [*map(_block, decoder.layers)]
        cached = CachedDecoder(decoder, blocks, embed, output, [encoded], lengths)
        started = cached.feed(self._start(len(encoded)))
        for tokens in self._prompts(partial(logits, started[:, 0]), len(encoded)).t():
            cached.feed(tokens[:, None])
        return cached

    def _logits(self, model: Any, encoded: Tensor, tokens: Tensor, skip: int = 0) -> Tensor:
        """After each of the tokens but the first `skip`."""
        hidden = model.decoder(tokens, encoder_hidden_states=encoded, use_cache=False)[0]
        return functional.linear(hidden[:, skip:], model.decoder.embed_tokens.weight)

    def loss(
        self, model: Any, features: Tensor, lengths: Tensor, text: Tensor, text_lengths: Tensor
    ) -> Loss:
        count, (_, sos, eos, _, steps) = len(text), self.vocabulary
        heard = [mel[:length] for mel, length in zip(features, lengths, strict=True)]
        logits = partial(self._logits, model, torch.stack(self.encode(model, heard)))
        with torch.no_grad():
            prompts = self._prompts(lambda: logits(self._start(count))[:, 0], count)
        wanted = functional.pad(text, (0, 1), value=-1).scatter(1, text_lengths[:, None], eos)[
            :, :steps
        ]
        given = functional.pad(wanted[:, :-1].clamp(min=0), (1, 0), value=sos)
        scores = logits(torch.cat([self._start(count), prompts, given], dim=1), 1 + prompts.size(1))
        total = functional.cross_entropy(
            scores.flatten(0, 1), wanted.flatten(), ignore_index=-1, reduction="sum"
        )
        loss = total[None] / count
        return loss, {"loss": loss.detach()}, text_lengths.new_tensor([count])
