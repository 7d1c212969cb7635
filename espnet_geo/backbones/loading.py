"""Opens a model of any family.

`choices` may hold the cascaded model's `decoder` or Whisper's `language`. A saved model keeps them.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from espnet_geo.backbones.base import Backbone
from espnet_geo.backbones.model_files import espnet_files, is_whisper, read_config
from espnet_geo.errors import InputError
from espnet_geo.nn.weights import load_strictly, read_weights

if TYPE_CHECKING:
    from espnet_geo.backbones.espnet import EspnetBackbone


def _refuse_idle(choices: Mapping[str, str], allowed: str, origin: object) -> None:
    if idle := choices.keys() - {allowed}:
        raise InputError(f"{origin}: offers no choice of {idle.pop()}; leave it out")


def untrained(
    config: Mapping[str, Any], origin: object, choices: Mapping[str, str] = {}
) -> "EspnetBackbone":
    """From the settings of an ESPnet model. Each family is imported only when it is needed."""
    from espnet_geo.backbones.cascaded import CascadedBackbone
    from espnet_geo.backbones.espnet import EspnetBackbone

    is_cascaded = bool(config.get("subtitle_decoder"))
    _refuse_idle(choices, "decoder" if is_cascaded else "", origin)
    chosen = {"use_decoder": choices["decoder"]} if choices else {}
    return (CascadedBackbone if is_cascaded else EspnetBackbone)({**config, **chosen}, origin)


def load_espnet(
    config: Path,
    weights: Path,
    overrides: dict[str, Any] | None = None,
    choices: Mapping[str, str] = {},
) -> "EspnetBackbone":
    settings = read_config(config, overrides) | {"init": None}
    backbone = untrained(settings, config.parent, choices)
    load_strictly(backbone.model, read_weights(weights)[0], weights, config)
    return backbone


def load_backbone(folder: Path, choices: Mapping[str, str] = {}) -> Backbone:
    if not is_whisper(folder):
        return load_espnet(*espnet_files(folder), choices=choices)
    _refuse_idle(choices, "language", folder)
    from espnet_geo.backbones.whisper import WhisperBackbone

    return WhisperBackbone(folder, choices.get("language"))
