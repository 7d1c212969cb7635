"""Whisper with adapters and a head of the usual shapes, for timing.

The adapters add nothing to the text, and the head finds all speech familiar.
"""

import torch

from espnet_geo.backbones.loading import load_backbone
from espnet_geo.bundle import Bundle
from espnet_geo.geo.bounds import Bounds
from espnet_geo.hub import model_folder
from espnet_geo.nn.adapters import AdapterSettings
from espnet_geo.nn.heads import RIDGE, RidgeSettings
from espnet_geo.nn.heads.ridge import RidgeHead
from espnet_geo.training.ridge import COMPONENTS, MOST_ANCHORS, candidate_blocks

RANK = 32


def two_pass_bundle(model: str) -> Bundle:
    """Its head reads up to the last block, which is the slowest case."""
    backbone = load_backbone(model_folder(model), {"language": "nl"})
    settings = AdapterSettings(
        "gloria", RANK, backbone.default_targets, options={"zero_start": True}
    )
    shape = RidgeSettings(candidate_blocks(backbone), MOST_ANCHORS, COMPONENTS, width_km=20)
    head = RidgeHead(backbone.width, shape)
    head.anchors = torch.tensor([51.0, 4.0]) + 0.1 * torch.rand(MOST_ANCHORS, 2)
    head.most_distance.log_scale += 10
    return Bundle(backbone, backbone.new_adapters(settings), {RIDGE: head}, Bounds(51, 4, 0.4, 1.6))
