"""The part of an ESPnet configuration that defines a model, and what of it is supported."""

import copy
from collections.abc import Mapping
from typing import Any

from espnet_geo.errors import InputError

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
    "frontend": ("default", None),
    "preencoder": (None,),
    "postencoder": (None,),
    "use_adapter": (False,),
    "speech_volume_normalize": (None,),
    "token_type": ("bpe", "char", "word"),
    "encoder": ("conformer", "transformer", "e_branchformer"),
    "encoder_conf.input_layer": ("conv2d", "conv2d1", "conv2d2", "conv2d6", "conv2d8"),
    "encoder_conf.ctc_trim": (False,),
    "decoder": ("transformer", None),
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
