"""The paper's backbone: a Conformer, a subtitle encoder on top of it, and two decoders."""

import copy
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from espnet2.legacy.nets.pytorch_backend.transformer.add_sos_eos import add_sos_eos
from espnet2.legacy.nets.pytorch_backend.transformer.embedding import PositionalEncoding
from espnet2.legacy.nets.pytorch_backend.transformer.label_smoothing_loss import LabelSmoothingLoss
from espnet2.torch_utils.device_funcs import force_gatherable
from torch import Tensor, nn

from espnet_geo.backbones.base import Choices, Loss, Vocabulary
from espnet_geo.backbones.espnet.backbone import EspnetBackbone, cached
from espnet_geo.backbones.espnet.fast_layers import (
    FAST_ENCODERS,
    FAST_INPUT_LAYERS,
    with_fast_layers,
)
from espnet_geo.backbones.espnet.tokens import EspnetTokens
from espnet_geo.errors import InputError
from espnet_geo.nn.low_rank import set_lengths
from espnet_geo.nn.scorers.cached_decoder import CachedDecoder
from espnet_geo.nn.view import view

_DEFAULTS: dict[str, Any] = {
    "use_decoder": "subtitle",
    "src_token_list": None, "src_token_type": None, "src_bpemodel": None,
    "subtitle_encoder": "transformer", "subtitle_encoder_conf": {},
    "subtitle_decoder": None, "subtitle_decoder_conf": {}, "subtitle_ctc_conf": {},
}  # fmt: skip
_DECODERS = ("transformer", "multi_transformer")
_SUPPORTED: dict[str, tuple[object, ...]] = {
    "use_decoder": ("subtitle", "verbatim"),
    "encoder": FAST_ENCODERS,
    "encoder_conf.input_layer": FAST_INPUT_LAYERS,
    "preencoder": (None,),
    "postencoder": (None,),
    "decoder": _DECODERS,
    "decoder_conf.normalize_before": (True,),
    "decoder_conf.concat_after": (False,),
    "subtitle_decoder": _DECODERS,
    "subtitle_encoder": ("transformer", "conformer"),
    "subtitle_encoder_conf.input_layer": ("none", None),
    "subtitle_encoder_conf.rel_pos_type": ("latest",),
    "subtitle_decoder_conf.input_layer": ("embed",),
    "subtitle_decoder_conf.normalize_before": (True,),
    "subtitle_decoder_conf.concat_after": (False,),
    "encoder_conf.interctc_use_conditioning": (False,),
    "model_conf.use_asr_feats": ("encoder",),
    "model_conf.joint_decoder": (False,),
    "model_conf.task_labels": (False,),
}
_CONDITIONING = {
    "decoder": "condition_asr_decoder",
    "subtitle_decoder": "condition_subtitle_decoder",
}
_PUNCTUATION_TAG, _OTHER_TAG = re.compile(r" ?<([.,?!:;…]+)>"), re.compile(r"<(?!unk>)[^\s<>]+>")


class TaggedTokens(EspnetTokens):
    """`<.>` becomes a full stop, and tags such as `<spk>` are dropped."""

    def decode(self, ids: Sequence[int]) -> str:
        text = _PUNCTUATION_TAG.sub(r"\1 ", super().decode(ids))
        return " ".join(_OTHER_TAG.sub(" ", text).split())


def _build_model(config: Mapping[str, Any]) -> Any:
    from espnet_geo.backbones.espnet.config import CLASSES, build_ctc, build_encoding

    model: Any = nn.Module()
    settings = config["model_conf"]
    verbatim, subtitles = len(config["src_token_list"]), len(config["token_list"])
    for name, part in build_encoding(config).items():
        setattr(model, name, part)
    width = model.encoder.output_size()

    kind = config["subtitle_encoder"]
    own = {"rel_pos_type": "latest"} if kind == "conformer" else {}
    own |= config["subtitle_encoder_conf"] | {"input_layer": None}
    model.subtitle_encoder = encoder = CLASSES["encoder"][kind](width, **own)
    if kind == "transformer":
        # Stock ESPnet would neither scale nor add positions here, and no key would show it.
        positions = PositionalEncoding(width, own.get("positional_dropout_rate", 0.1))
        encoder.embed = nn.Sequential(positions)

    for name, size in (("decoder", verbatim), ("subtitle_decoder", subtitles)):
        is_dual = config[name] == "multi_transformer"
        if settings.get(_CONDITIONING[name], False) != is_dual:
            raise InputError(
                f"{_CONDITIONING[name]} must be {is_dual}, as {name} is {config[name]}"
            )
        own = dict(config[f"{name}_conf"])
        own.pop("return_hidden", None)
        setattr(model, name, CLASSES["decoder"]["transformer"](size, width, **own))
        if is_dual:
            _add_second_attention(getattr(model, name))
    model.ctc = build_ctc(verbatim, width, config["ctc_conf"])
    if settings.get("subtitle_ctc_weight"):
        model.subtitle_ctc = build_ctc(subtitles, width, config["subtitle_ctc_conf"])
    model.register_state_dict_post_hook(_with_published_keys)
    return model


def _with_published_keys(_: nn.Module, state: dict[str, Tensor], prefix: str, __: object) -> None:
    """ESPnet has renamed this layer since. It loads either name."""
    layer = f"{prefix}encoder.embed.out"
    for name in ("weight", "bias"):
        state[f"{layer}.0.{name}"] = state.pop(f"{layer}.{name}")


class CascadedBackbone(EspnetBackbone):
    """`use_decoder` says which decoder is trained and decoded with. The other is only kept."""

    title = "the cascaded model with dual features"
    choice_names = ("decoder",)

    @classmethod
    def describes(cls, config: Mapping[str, Any]) -> bool:
        return bool(config.get("subtitle_decoder"))

    def _build(self, config: Mapping[str, Any], choices: Choices) -> None:
        from espnet_geo.backbones.espnet.config import model_config  # slow to import

        if "decoder" in choices:
            config = {**config, "use_decoder": choices["decoder"]}
        self.config = config = model_config(config, _DEFAULTS, _SUPPORTED)
        config["src_token_list"] = config["src_token_list"] or list(config["token_list"])
        self.model = _build_model(config)
        self.choice = config["use_decoder"]
        self._verbatim = self.choice == "verbatim"
        self._decoder = "decoder" if self._verbatim else "subtitle_decoder"
        self._idle = ("subtitle_ctc.", "subtitle_decoder." if self._verbatim else "decoder.")
        self._unpacked += self._idle
        own = {key[4:]: value for key, value in config.items() if key[:4] == "src_" and value}
        tokens = config | own if self._verbatim else config
        self.tokens, size = TaggedTokens(tokens), len(tokens["token_list"])
        self.vocabulary = Vocabulary(size, size - 1, size - 1, blank=0)
        # The CTC layer spells the verbatim text, which a subtitle need not follow.
        self.has_ctc, self.has_decoder = self._verbatim, True
        self._trains_ctc = tokens["token_list"] == config["src_token_list"]
        # Query and value together would pass the paper's tenth of the parameters.
        self.default_targets = ["encoder.*.feed_forward*", f"{self._decoder}.*.src_attn.linear_v"]
        if config[self._decoder] == "multi_transformer":
            self.default_targets.append(f"{self._decoder}.*.multi_attn.linear_v")
        self.default_search = {"ctc_weight": 0.3} if self._verbatim else {}

    @property
    def _has_cached_decoder(self) -> bool:
        return True

    def trainer_settings(self) -> dict[str, Any]:
        return {}

    def memories(self, model: Any, encoded: Tensor, lengths: Tensor) -> list[Tensor]:
        """What the decoder's cross-attentions read, in their order."""
        settings = self.config["model_conf"]
        is_dual = self.config[self._decoder] == "multi_transformer"
        if self._verbatim and not is_dual:
            return [encoded]
        unfixed = settings.get("condition_asr_decoder") and not settings.get("fix_conditioning")
        if not self._verbatim and is_dual and unfixed:
            return [encoded, encoded]
        set_lengths(model.subtitle_encoder, lengths)
        subtitled = model.subtitle_encoder(encoded, lengths.cpu())[0]
        if self._verbatim:
            return [encoded, subtitled]
        return [subtitled, encoded] if is_dual else [subtitled]

    def decoder(self, model: Any, encoded: Tensor, lengths: Tensor) -> CachedDecoder:
        memories = self.memories(with_fast_layers(view(model)), encoded, lengths)
        return cached(getattr(model, self._decoder), memories, lengths)

    def trainable_parameters(self) -> Iterable[nn.Parameter]:
        idle = self._idle if self._trains_ctc else (*self._idle, "ctc.")
        return [p for name, p in self.model.named_parameters() if not name.startswith(idle)]

    def loss(
        self, model: Any, features: Tensor, lengths: Tensor, text: Tensor, text_lengths: Tensor
    ) -> Loss:
        """The chosen decoder's loss. CTC helps it wherever the two share their tokens."""
        settings, (size, sos, eos, *_) = self.config["model_conf"], self.vocabulary
        model = self._for_training(model)
        if model.normalize is not None:
            features, lengths = model.normalize(features, lengths)
        set_lengths(model.encoder, self._subsampled(lengths))
        encoded, lengths, _ = model.encoder(features, lengths)
        encoded, inner = encoded if isinstance(encoded, tuple) else (encoded, [])
        given, wanted = add_sos_eos(text, sos, eos, -1)
        memories = self.memories(model, encoded, lengths)
        logits = decode_all(getattr(model, self._decoder), given, memories, lengths)
        smoothing = settings.get("lsm_weight_asr" if self._verbatim else "lsm_weight_mt", 0.0)
        loss = LabelSmoothingLoss(size, -1, smoothing)(logits, wanted)
        if self._trains_ctc and (weight := settings.get("ctc_weight", 0.0)):
            outputs = [encoded, *(output for _, output in inner)]
            ctc, *inner_ctc = (model.ctc(x, lengths, text, text_lengths) for x in outputs)
            if inner_ctc:
                inner_mean = sum(inner_ctc) / len(inner_ctc)
                ctc = ctc.lerp(inner_mean, settings.get("interctc_weight", 0.0))
            loss = (1 - weight) * loss + weight * ctc
        result: Loss = force_gatherable((loss, {"loss": loss.detach()}, len(text)), loss.device)
        return result


def _add_second_attention(decoder: Any) -> None:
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
            attended = layer.multi_attn(layer.norm3(x), memories[1], memories[1], unpadded)
            x = x + layer.dropout(attended)
        last_norm = layer.norm4 if len(memories) == 2 else layer.norm3
        x = x + layer.dropout(layer.feed_forward(last_norm(x)))
    logits: Tensor = decoder.output_layer(decoder.after_norm(x))
    return logits
