"""The backbone and the configuration of a run that does not name them."""

import logging
from pathlib import Path

from espnet_geo.backbones.model_files import is_whisper
from espnet_geo.backbones.sources import cached_folder, model_folder
from espnet_geo.recipe.config import Config, load_config

SMALL, TURBO = "openai/whisper-small", "openai/whisper-large-v3-turbo"
TURBO_GPU_BYTES = 15e9  # a card of 16 GB

log = logging.getLogger(__name__)


def default_backbone(ngpu: int, on_slurm: bool) -> str:
    """By the GPU's size, not its free memory, so that a rerun picks the same."""
    if not ngpu:
        return SMALL
    if on_slurm:  # its GPUs cannot be seen from here
        return TURBO
    import torch

    from espnet_geo.nn.device import device_for

    memory = torch.cuda.get_device_properties(device_for(ngpu)).total_memory
    return TURBO if memory >= TURBO_GPU_BYTES else SMALL


def backbone_and_config(
    backbone: str | None,
    config: str | None,
    default: str | None,
    may_download: bool,
    seeds: dict[str, int | None],
) -> tuple[Path | None, Config]:
    """The backbone's folder, or None to train one, and the configuration.

    `default` is the backbone for a configuration that describes no model of its own. Unless it
    may be downloaded, its folder need not exist.
    """
    if backbone:
        folder = model_folder(backbone)
        family = "whisper" if is_whisper(folder) else "espnet"
        return folder, load_config(config or family, family, **seeds)
    usual = "whisper" if default else "demo"
    settings = load_config(config or usual, default and usual, **seeds)
    if settings.model or not default:
        return None, settings
    if may_download:
        return model_folder(default), settings
    return cached_folder(default) or Path(default), settings
