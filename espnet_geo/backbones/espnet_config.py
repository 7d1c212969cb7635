"""The part of an ESPnet configuration that defines a model, and the model built from it."""

import copy
import io
from collections.abc import Mapping
from contextlib import redirect_stderr
from typing import Any

from espnet_geo.errors import InputError

# On import, ESPnet prints a failure about Flash Attention, which nothing here needs.
with redirect_stderr(io.StringIO()):
    from espnet2.asr.ctc import CTC
    from espnet2.asr.decoder.transformer_decoder import TransformerDecoder
    from espnet2.asr.encoder.conformer_encoder import ConformerEncoder
    from espnet2.asr.encoder.e_branchformer_encoder import EBranchformerEncoder
    from espnet2.asr.encoder.transformer_encoder import TransformerEncoder
    from espnet2.asr.espnet_model import ESPnetASRModel
    from espnet2.asr.frontend.default import DefaultFrontend
    from espnet2.layers.global_mvn import GlobalMVN
    from espnet2.layers.utterance_mvn import UtteranceMVN

_CLASSES: dict[str, dict[str | None, Any]] = {
    "frontend": {"default": DefaultFrontend, None: None},
    "normalize": {"utterance_mvn": UtteranceMVN, "global_mvn": GlobalMVN, None: None},
    "encoder": {
        "conformer": ConformerEncoder,
        "transformer": TransformerEncoder,
        "e_branchformer": EBranchformerEncoder,
    },
    "decoder": {"transformer": TransformerDecoder, None: None},
}

# ESPnet's own defaults.
_DEFAULTS: dict[str, Any] = {
    "token_list": None, "token_type": "bpe", "bpemodel": None, "use_preprocessor": False,
    "input_size": None, "frontend": "default", "frontend_conf": {},
    "specaug": None, "specaug_conf": {}, "normalize": "utterance_mvn", "normalize_conf": {},
    "encoder": "rnn", "encoder_conf": {}, "decoder": None, "decoder_conf": {},
    "ctc_conf": {}, "model": "espnet", "model_conf": {}, "init": None,
}  # fmt: skip

# The first value is what an absent setting means. Unlisted ones would decode wrongly, or
# fetch and run code.
_SUPPORTED: dict[str, tuple[object, ...]] = {
    "model": ("espnet",),
    **{name: tuple(classes) for name, classes in _CLASSES.items()},
    "preencoder": (None,),
    "postencoder": (None,),
    "use_adapter": (False,),
    "speech_volume_normalize": (None,),
    "token_type": ("bpe", "char", "word"),
    "encoder_conf.input_layer": ("conv2d", "conv2d1", "conv2d2", "conv2d6", "conv2d8"),
    "encoder_conf.ctc_trim": (False,),
    "decoder_conf.input_layer": ("embed",),
    "decoder_conf.normalize_before": (True,),
    "decoder_conf.concat_after": (False,),
    "model_conf.lang_token_id": (-1,),
}


def model_config(config: Mapping[str, Any]) -> dict[str, Any]:
    model = copy.deepcopy({key: config.get(key, default) for key, default in _DEFAULTS.items()})
    if not isinstance(model["token_list"], list):
        raise InputError(
            "token_list must list the tokens, as in the config.yaml that training writes"
        )
    settings = {**config, **model}
    for setting, values in _SUPPORTED.items():
        section, _, key = setting.rpartition(".")
        value = (settings[section] if section else settings).get(key, values[0])
        if value not in values:
            raise InputError(f"{setting} is {value!r}; supported: {', '.join(map(repr, values))}")
    return model | {"use_preprocessor": False}


def build_model(config: Mapping[str, Any]) -> Any:
    """The model for inference. Importing ASRTask for this would double a command's start-up."""

    def part(name: str, **sizes: int) -> Any:
        kind = _CLASSES[name][config[name]]
        return kind and kind(**sizes, **config[f"{name}_conf"])

    vocab_size = len(config["token_list"])
    frontend: Any = None if config["input_size"] else part("frontend")
    encoder = part("encoder", input_size=config["input_size"] or frontend.output_size())
    width = encoder.output_size()
    return ESPnetASRModel(
        vocab_size,
        config["token_list"],
        frontend=frontend,
        normalize=part("normalize"),
        encoder=encoder,
        decoder=part("decoder", vocab_size=vocab_size, encoder_output_size=width),
        ctc=CTC(vocab_size, width, **config["ctc_conf"]),
        **dict.fromkeys(("specaug", "preencoder", "postencoder", "joint_network")),
        **config["model_conf"],
    )
