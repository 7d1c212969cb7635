"""The part of an ESPnet configuration that defines a model, and the model built from it."""

import copy
import io
import tempfile
from collections.abc import Mapping
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import numpy as np
from espnet2.asr.ctc import CTC
from espnet2.asr.decoder.transformer_decoder import TransformerDecoder
from espnet2.asr.encoder.conformer_encoder import ConformerEncoder
from espnet2.asr.encoder.e_branchformer_encoder import EBranchformerEncoder
from espnet2.asr.encoder.transformer_encoder import TransformerEncoder
from espnet2.asr.espnet_model import ESPnetASRModel
from espnet2.asr.frontend.default import DefaultFrontend
from espnet2.layers.global_mvn import GlobalMVN
from espnet2.layers.utterance_mvn import UtteranceMVN

from espnet_geo.backbones.espnet.files import IN_WEIGHTS, token_list_in
from espnet_geo.errors import InputError

CLASSES: dict[str, dict[str | None, Any]] = {
    "frontend": {"default": DefaultFrontend, None: None},
    "normalize": {"utterance_mvn": UtteranceMVN, "global_mvn": GlobalMVN, None: None},
    "encoder": {
        "conformer": ConformerEncoder,
        "transformer": TransformerEncoder,
        "e_branchformer": EBranchformerEncoder,
    },
    "decoder": {"transformer": TransformerDecoder, None: None},
    "preencoder": {None: None},
    "postencoder": {None: None},
}
# These come from ASRTask, whose import would double a command's start-up.
_OTHER_KINDS = {
    "encoder": (
        "branchformer", "multiconv_conformer", "rnn", "vgg_rnn",
        "contextual_block_transformer", "contextual_block_conformer",
    ),
    "decoder": (
        "rnn", "lightweight_conv", "lightweight_conv2d", "dynamic_conv", "dynamic_conv2d",
    ),
    "preencoder": ("linear",),
    "postencoder": ("length_adaptor",),
}  # fmt: skip

# ESPnet's own defaults.
_DEFAULTS: dict[str, Any] = {
    "token_list": None, "token_type": "bpe", "bpemodel": None, "use_preprocessor": False,
    "input_size": None, "frontend": "default", "frontend_conf": {},
    "specaug": None, "specaug_conf": {}, "normalize": "utterance_mvn", "normalize_conf": {},
    "encoder": "rnn", "encoder_conf": {}, "decoder": None, "decoder_conf": {},
    "ctc_conf": {}, "model": "espnet", "model_conf": {}, "init": None,
}  # fmt: skip
_KEPT_IF_SET = (
    "preencoder", "preencoder_conf", "postencoder", "postencoder_conf", "speech_volume_normalize",
)  # fmt: skip

# The first value is what an absent setting means. Unlisted ones would decode wrongly, or
# fetch and run code.
SUPPORTED: dict[str, tuple[object, ...]] = {
    "model": ("espnet",),
    **{name: (*classes, *_OTHER_KINDS.get(name, ())) for name, classes in CLASSES.items()},
    "use_adapter": (False,),
    "token_type": ("bpe", "char", "word"),
    "encoder_conf.ctc_trim": (False,),
    "decoder_conf.input_layer": ("embed",),
    "model_conf.lang_token_id": (-1,),
}


def model_config(
    config: Mapping[str, Any],
    more_defaults: Mapping[str, Any] = {},
    more_supported: Mapping[str, tuple[object, ...]] = {},
) -> dict[str, Any]:
    defaults = _DEFAULTS | dict(more_defaults)
    defaults |= {key: None for key in _KEPT_IF_SET if config.get(key)}
    model = copy.deepcopy({key: config.get(key, default) for key, default in defaults.items()})
    for key in model:
        if key.endswith("_conf"):
            model[key] = model[key] or {}
        elif key.endswith("token_list"):
            model[key] = token_list_in(model[key])
    if not isinstance(model["token_list"], list):
        raise InputError(
            "token_list must list the tokens, as in the config.yaml that training writes"
        )
    settings = {**config, **model}
    for setting, values in {**SUPPORTED, **more_supported}.items():
        section, _, key = setting.rpartition(".")
        value = (settings[section] if section else settings).get(key, values[0])
        if value not in values:
            raise InputError(f"{setting} is {value!r}; supported: {', '.join(map(repr, values))}")
    return model | {"use_preprocessor": False}


def _part(config: Mapping[str, Any], name: str, **settings: Any) -> Any:
    if (chosen := config.get(name)) in CLASSES[name]:
        kind = CLASSES[name][chosen]
    else:
        with redirect_stderr(io.StringIO()):  # see fast_layers.py
            from espnet2.tasks import asr

        kind = getattr(asr, f"{name}_choices").get_class(chosen)
    return kind and kind(**config.get(f"{name}_conf", {}) | settings)


def build_encoding(config: Mapping[str, Any]) -> dict[str, Any]:
    """From the front end to the encoder's output."""
    frontend: Any = None if config["input_size"] else _part(config, "frontend")
    bins = config["input_size"] or frontend.output_size()
    if config["normalize_conf"].get("stats_file") == IN_WEIGHTS:
        with tempfile.TemporaryDirectory() as folder:
            neutral = Path(folder, "neutral.npz")
            np.savez(neutral, count=1, sum=np.zeros(bins), sum_square=np.ones(bins))
            normalize = _part(config, "normalize", stats_file=neutral)
    else:
        normalize = _part(config, "normalize")
    preencoder = _part(config, "preencoder")
    size = preencoder.output_size() if preencoder else bins
    encoder = _part(config, "encoder", input_size=size)
    postencoder = _part(config, "postencoder", input_size=encoder.output_size())
    around = {"preencoder": preencoder, "postencoder": postencoder}
    return {"frontend": frontend, "normalize": normalize, "encoder": encoder} | around


def build_ctc(vocab_size: int, width: int, settings: Mapping[str, Any]) -> Any:
    # Older models name warp-ctc, which computed the same loss and is gone.
    current = {"ctc_type": "builtin"} if settings.get("ctc_type") == "warpctc" else {}
    return CTC(vocab_size, width, **{**settings, **current})


def build_model(config: Mapping[str, Any]) -> Any:
    encoding, vocab_size = build_encoding(config), len(config["token_list"])
    width = (encoding["postencoder"] or encoding["encoder"]).output_size()
    return ESPnetASRModel(
        vocab_size,
        config["token_list"],
        **encoding,
        decoder=_part(config, "decoder", vocab_size=vocab_size, encoder_output_size=width),
        ctc=build_ctc(vocab_size, width, config["ctc_conf"]),
        **dict.fromkeys(("specaug", "joint_network")),
        **config["model_conf"],
    )
