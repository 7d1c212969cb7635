"""The files of an ESPnet model. Free of torch, so that planning the demo is quick."""

from pathlib import Path, PurePath
from typing import Any

from espnet_geo.errors import InputError
from espnet_geo.files import read_mapping, read_text

CONFIG, WEIGHTS, SAFE_WEIGHTS = "config.yaml", "model.pth", "model.safetensors"
SAVED_FILES = (CONFIG, WEIGHTS)
_META = "meta.yaml"  # of a packed model
IN_WEIGHTS = "(in the weights)"  # for statistics whose file is gone
_ESPNET_WEIGHTS = (
    SAFE_WEIGHTS, WEIGHTS, "valid.acc.ave.pth", "valid.loss.ave.pth",
    "valid.*.ave*.pth", "valid.*.best.pth", "*.pth",
)  # fmt: skip


def _packed_file(folder: Path, section: str, key: str) -> Path:
    try:
        name = read_mapping(folder / _META)[section][key]
    except (KeyError, TypeError) as error:
        raise InputError(
            f"{folder / _META}: is not of a recogniser, as it names no {key}"
        ) from error
    if not (path := _find(name, [folder])):
        raise InputError(f"{folder / _META}: names {name}, which is missing")
    return path


def packed_lm_files(folder: Path) -> list[Path]:
    """The configuration and the weights of a packed model's language model, if it has one."""
    meta = read_mapping(folder / _META) if (folder / _META).is_file() else {}
    if "lm_train_config" not in (meta.get("yaml_files") or {}):
        return []
    named = ("yaml_files", "lm_train_config"), ("files", "lm_file")
    return [_packed_file(folder, section, key) for section, key in named]


def token_list_in(setting: Any) -> Any:
    """A configuration lists its tokens, or names a file of them."""
    if not isinstance(setting, str):
        return setting
    return [line[0] + line[1:].rstrip() for line in read_text(Path(setting)).split("\n") if line]


def find_config(folder: Path) -> Path | None:
    """Of a packed model, a training folder, or a folder that holds just one of those."""
    if (folder / _META).is_file():
        return _packed_file(folder, "yaml_files", "asr_train_config")
    runs = [*folder.glob(f"*/{CONFIG}"), *folder.glob(f"exp/*/{CONFIG}")]
    candidates = [folder / CONFIG, folder / "train.yaml", *(runs if len(runs) == 1 else ())]
    return next(filter(Path.is_file, candidates), None)


def espnet_files(folder: Path) -> tuple[Path, Path]:
    """The configuration and the weights."""
    if not (config := find_config(folder)):
        raise InputError(f"{folder}: is no ESPnet model, as it has no {CONFIG}")
    if (folder / _META).is_file():
        return config, _packed_file(folder, "files", "asr_model_file")
    for pattern in _ESPNET_WEIGHTS:
        if len(found := {path.resolve(): path for path in config.parent.glob(pattern)}) == 1:
            return config, found.popitem()[1]
    raise InputError(f"{config.parent}: has no evident weights; link the ones to use as {WEIGHTS}")


def side_files(config: dict[str, Any]) -> list[tuple[dict[str, Any], str, str]]:
    """The settings that name a file: their section, their key, and the file's name in a bundle."""
    named = [
        (config, "bpemodel", "bpe.model"),
        (config, "src_bpemodel", "src_bpe.model"),
        (config, "token_list", "tokens.txt"),
        (config, "src_token_list", "src_tokens.txt"),
        (config.get("normalize_conf") or {}, "stats_file", "feats_stats.npz"),
    ]
    return [(part, key, name) for part, key, name in named if isinstance(part.get(key), str)]


def _find(name: str, folders: list[Path]) -> Path | None:
    """The longest end of a path that exists under one of the folders."""
    parts = PurePath(name).parts
    ends = (Path(*parts[start:]) for start in range(len(parts)))
    return next(filter(Path.is_file, (folder / end for end in ends for folder in folders)), None)


def read_config(path: Path, overrides: dict[str, Any] | None = None) -> dict[str, Any]:
    """A training configuration, with the files that it names found.

    Its paths start from the recipe's folder, somewhere above the model's, on any machine.
    """
    config = read_mapping(path) | (overrides or {})
    above = list(path.absolute().parents)
    for section, key, _ in side_files(config):
        whole = (folder / section[key] for folder in (*above, Path.cwd()))
        if found := next(filter(Path.is_file, whole), None) or _find(section[key], above[:3]):
            section[key] = str(found)
        elif key == "stats_file":
            section[key] = IN_WEIGHTS
        else:
            raise InputError(
                f"{path}: {key} names {section[key]}, which is missing; put it beside it"
            )
    return config
