"""A model of the paper's dimensions with random weights, for timing."""

from typing import Any

import torch

from espnet_geo.backbones.espnet.backbone import EspnetBackbone
from espnet_geo.backbones.espnet.cascaded import CascadedBackbone
from espnet_geo.bundle import Bundle
from espnet_geo.geo.bounds import Bounds
from espnet_geo.nn.adapters import AdapterSettings
from espnet_geo.nn.heads import HeadSettings
from espnet_geo.nn.heads.crh import Crh
from espnet_geo.recipe.config import load_config


def stock_shaped(cascaded: dict[str, Any]) -> dict[str, Any]:
    """Stock ESPnet cannot load the paper's model, so it is timed on that one's Conformer."""
    return {
        "frontend_conf": {"n_mels": 80, "win_length": 400, "hop_length": 160},
        "encoder": "conformer",
        "encoder_conf": cascaded["encoder_conf"] | {"interctc_layer_idx": []},
        "decoder": "transformer",
        "decoder_conf": cascaded["decoder_conf"],
    }


def random_bundle(cascaded: bool = False) -> Bundle:
    torch.manual_seed(0)
    config = load_config("paper")
    words = [f"w{number}" for number in range(config.tokens.size - 3)]
    tokens = {"token_type": "word", "token_list": ["<blank>", "<unk>", *words, "<sos/eos>"]}
    family = CascadedBackbone if cascaded else EspnetBackbone
    backbone = family((config.model if cascaded else stock_shaped(config.model)) | tokens)
    assert config.adapters.rank
    settings = AdapterSettings("gloria", config.adapters.rank, backbone.default_targets)
    heads = {"crh": Crh(backbone.width, HeadSettings())}
    return Bundle(backbone, backbone.new_adapters(settings), {**heads}, Bounds(51, 4, 0.4, 1.6))
