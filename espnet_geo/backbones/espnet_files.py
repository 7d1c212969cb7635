"""Finding the files of a stock ESPnet model. Free of torch, so that planning a run is quick."""

from pathlib import Path
from typing import Any

from espnet_geo.errors import InputError
from espnet_geo.files import read_mapping

CONFIG = "config.yaml"
WEIGHTS = ("model.safetensors", "model.pth", "valid.acc.ave.pth", "valid.loss.ave.pth")


def find_weights(folder: Path) -> Path:
    if not (folder / CONFIG).is_file():
        raise InputError(f"{folder}: is no model folder, as it has no {CONFIG}")
    for name in WEIGHTS:
        if (folder / name).is_file():
            return folder / name
    if len(others := list(folder.glob("*.pth"))) == 1:
        return others[0]
    raise InputError(f"{folder}: has none of {', '.join(WEIGHTS)}; link the weights as model.pth")


def side_files(config: dict[str, Any]) -> list[tuple[dict[str, Any], str, str]]:
    """The settings that name a file: their section, their key, and the file's name in a bundle."""
    named = [
        (config, "bpemodel", "bpe.model"),
        (config.get("normalize_conf") or {}, "stats_file", "feats_stats.npz"),
    ]
    return [(section, key, name) for section, key, name in named if section.get(key)]


def read_config(path: Path, overrides: dict[str, Any] | None = None) -> dict[str, Any]:
    """A training configuration, with the files that it names found."""
    config = read_mapping(path) | (overrides or {})
    for section, key, _ in side_files(config):
        # ESPnet writes paths from the recipe's folder, somewhere above the model's.
        places = [folder / section[key] for folder in (*path.absolute().parents, Path.cwd())]
        if (found := next(filter(Path.is_file, places), None)) is None:
            raise InputError(f"{path}: {key} names {section[key]}, which is missing; mend the path")
        section[key] = str(found)
    return config


def model_files(folder: Path) -> list[Path]:
    weights = find_weights(folder)
    named = side_files(read_config(folder / CONFIG))
    return [folder / CONFIG, weights, *(Path(section[key]) for section, key, _ in named)]
