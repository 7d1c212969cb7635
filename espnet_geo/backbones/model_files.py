"""The files of a model's folder. Free of torch, so that planning a run is quick."""

from pathlib import Path, PurePath
from typing import Any

from espnet_geo.data.trained import TRAINED_SPEECH
from espnet_geo.errors import InputError
from espnet_geo.files import read_json, read_mapping

CONFIG, WHISPER_CONFIG, SAFE_WEIGHTS = "config.yaml", "config.json", "model.safetensors"
WHISPER_GENERATION = "generation_config.json"
INDEX = "bundle.json"
IN_WEIGHTS = "(in the weights)"  # for statistics whose file is gone
SUPPORTED = (
    "supported are ESPnet's Conformer, E-Branchformer and Transformer, "
    "the cascaded model with dual features, and Whisper"
)
_ESPNET_CONFIGS = (CONFIG, "train.yaml")
_ESPNET_WEIGHTS = (
    SAFE_WEIGHTS, "model.pth", "valid.acc.ave.pth", "valid.loss.ave.pth",
    "valid.*.ave*.pth", "valid.*.best.pth", "*.pth",
)  # fmt: skip
# In the order that transformers prefers them. An index lists the shards.
WHISPER_WEIGHTS = (
    SAFE_WEIGHTS, f"{SAFE_WEIGHTS}.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json",
)  # fmt: skip
WHISPER_SIDE_FILES = (
    WHISPER_CONFIG, WHISPER_GENERATION, "preprocessor_config.json", "processor_config.json",
    "tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt", "added_tokens.json",
    "special_tokens_map.json",
)  # fmt: skip


def is_whisper(folder: Path) -> bool:
    """Or another model of transformers', which loading then refuses."""
    of_espnet = any((folder / name).is_file() for name in (*_ESPNET_CONFIGS, "meta.yaml"))
    return (folder / WHISPER_CONFIG).is_file() and not of_espnet


def shards_in(index: Path) -> list[str]:
    return sorted({PurePath(name).name for name in read_json(index).get("weight_map", {}).values()})


def whisper_weights(folder: Path) -> list[Path]:
    if not (first := next(filter(Path.is_file, map(folder.joinpath, WHISPER_WEIGHTS)), None)):
        raise InputError(f"{folder}: has no {SAFE_WEIGHTS}; {SUPPORTED}")
    files = [folder / name for name in shards_in(first)] if first.suffix == ".json" else [first]
    if missing := [path.name for path in files if not path.is_file()]:
        raise InputError(f"{folder}: lacks {missing[0]}, which {first.name} lists; copy it again")
    return files


def refuse_missing_tokenizer(folder: Path) -> None:
    """transformers would make an empty tokenizer, which decodes everything to nothing."""
    forms = (["tokenizer.json"], ["vocab.json", "merges.txt"])
    if not any(all((folder / name).is_file() for name in form) for form in forms):
        raise InputError(
            f"{folder}: has no tokenizer.json; copy it from the Whisper that this was made from"
        )


def espnet_files(folder: Path) -> tuple[Path, Path]:
    """The configuration and the weights of a training folder or of a packed model."""
    if (meta := folder / "meta.yaml").is_file():
        listed = read_mapping(meta)
        try:
            names = listed["yaml_files"]["asr_train_config"], listed["files"]["asr_model_file"]
        except (KeyError, TypeError) as error:
            raise InputError(f"{meta}: is not of a recogniser; {SUPPORTED}") from error
        config, weights = (_find(name, [folder]) for name in names)
        if not (config and weights):
            raise InputError(f"{meta}: names {' and '.join(names)}, and one is missing")
        return config, weights
    if not (config := next(filter(Path.is_file, (folder / n for n in _ESPNET_CONFIGS)), None)):
        if len(runs := [*folder.glob(f"*/{CONFIG}"), *folder.glob(f"exp/*/{CONFIG}")]) == 1:
            return espnet_files(runs[0].parent)
        raise InputError(f"{folder}: is no model folder, as it has no {CONFIG}; {SUPPORTED}")
    for pattern in _ESPNET_WEIGHTS:
        if len(found := {path.resolve(): path for path in folder.glob(pattern)}) == 1:
            return config, found.popitem()[1]
    raise InputError(f"{folder}: has no evident weights; link the ones to use as model.pth")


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


def saved_files(folder: Path, as_whisper: bool) -> list[Path]:
    """The configuration and the weights that saving a backbone there writes."""
    names = (
        (WHISPER_CONFIG, WHISPER_GENERATION, SAFE_WEIGHTS) if as_whisper else (CONFIG, "model.pth")
    )
    return [folder / name for name in names]


def bundle_files(folder: Path) -> list[Path]:
    """What a model's folder holds besides the backbone: nothing, unless it was trained here."""
    files = [path for name in (INDEX, TRAINED_SPEECH) if (path := folder / name).is_file()]
    parts = read_json(folder / INDEX).get("parts", []) if folder / INDEX in files else []
    return files + [folder / f"{part}.safetensors" for part in parts]


def model_files(folder: Path) -> list[Path]:
    """All that defines a backbone."""
    if is_whisper(folder):
        refuse_missing_tokenizer(folder)
        named = [*whisper_weights(folder), *(folder / name for name in WHISPER_SIDE_FILES)]
    else:
        config, weights = espnet_files(folder)
        named = [config, weights, *(Path(s[key]) for s, key, _ in side_files(read_config(config)))]
    return [path for path in named if path.is_file()]
