"""The registry of families, and opening a model of any of them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from espnet_geo.backbones.base import Backbone, Choices
from espnet_geo.backbones.espnet.backbone import EspnetBackbone
from espnet_geo.backbones.espnet.cascaded import CascadedBackbone
from espnet_geo.backbones.espnet.stock_encoder import StockEncoderBackbone
from espnet_geo.backbones.wav2vec2 import Wav2Vec2Backbone
from espnet_geo.backbones.whisper.backbone import WhisperBackbone
from espnet_geo.errors import InputError
from espnet_geo.files import read_json

# The first that recognises a folder is taken.
FAMILIES: tuple[type[Backbone], ...] = (
    WhisperBackbone,
    Wav2Vec2Backbone,
    CascadedBackbone,
    StockEncoderBackbone,
    EspnetBackbone,
)


def family_of(folder: Path) -> type[Backbone]:
    for family in FAMILIES:
        if family.recognises(folder):
            return family
    fault = "is no model folder, as it has no config.yaml or config.json"
    if (config := folder / "config.json").is_file():
        fault = f"its model_type is {read_json(config).get('model_type')!r}"
    raise InputError(f"{folder}: {fault}; supported are {'; '.join(f.title for f in FAMILIES)}")


def _refuse_unknown(choices: Choices, family: type[Backbone], origin: object) -> None:
    if unknown := choices.keys() - set(family.choice_names):
        raise InputError(f"{origin}: offers no choice of {unknown.pop()}; leave it out")


def open_backbone(folder: Path, choices: Mapping[str, str] = {}) -> Backbone:
    """As `load_backbone`, but it can run only after `to`, which may need far less memory."""
    family = family_of(folder)
    _refuse_unknown(choices, family, folder)
    return family.load(folder, choices)


def load_backbone(folder: Path, choices: Mapping[str, str] = {}) -> Backbone:
    """`choices` has those of the family's `choice_names`, such as Whisper's language."""
    backbone = open_backbone(folder, choices)
    backbone.place_weights("cpu", torch.float32)
    return backbone


def untrained(
    config: Mapping[str, Any], origin: object, choices: Mapping[str, str] = {}
) -> EspnetBackbone:
    """A model with random weights, from ESPnet's settings."""
    family = next(f for f in FAMILIES if issubclass(f, EspnetBackbone) and f.describes(config))
    _refuse_unknown(choices, family, origin)
    return family(config, origin, choices)
