"""The backbone and the configuration of a run that does not name them."""

from pathlib import Path

from espnet_geo.recipe.config import Config, load_config
from espnet_geo.recipe.experiment import Pretrained

SMALL, TURBO = "openai/whisper-small", "openai/whisper-large-v3-turbo"
TURBO_GPU_BYTES = 23e9  # a card of 24 GB, as training all its weights takes 13 GB for them and Adam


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


def find_pretrained(source: str, may_download: bool = True) -> Pretrained:
    """Unless it may be downloaded, `source` is one of the default models."""
    from espnet_geo.backbones.base import model_name
    from espnet_geo.backbones.loading import family_of
    from espnet_geo.backbones.whisper.backbone import WhisperBackbone
    from espnet_geo.bundle_files import bundle_files
    from espnet_geo.hub import cached_folder, model_folder

    if not (folder := model_folder(source) if may_download else cached_folder(source)):
        return Pretrained(Path(source), source, WhisperBackbone)
    family = family_of(folder)
    files, extras = family.files(folder), bundle_files(folder)
    return Pretrained(folder, model_name(folder), family, files, extras)


def backbone_and_config(
    backbone: str | None,
    config: str | None,
    default: str | None,
    may_download: bool,
    seeds: dict[str, int | None],
) -> tuple[Pretrained | None, Config]:
    """The backbone, or None to train one, and the configuration.

    `default` is the backbone for a configuration that describes no model of its own.
    """
    if backbone:
        given = find_pretrained(backbone)
        usual = given.family.default_config
        return given, load_config(config or usual, usual, **seeds)
    usual = "whisper" if default else "demo"
    settings = load_config(config or usual, default and usual, **seeds)
    if settings.model or not default:
        return None, settings
    return find_pretrained(default, may_download), settings
