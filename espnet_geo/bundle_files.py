"""A bundle's files, and the digests that show whether they belong together."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from espnet_geo.backbones.loading import family_of
from espnet_geo.corpus.trained import TRAINED_SPEECH
from espnet_geo.errors import InputError
from espnet_geo.files import digest, read_json, read_mapping, read_text, short_digest, text_digest
from espnet_geo.language_models.loading import saved_files
from espnet_geo.nn import weights
from espnet_geo.nn.heads import HEADS

INDEX, DIGESTS, LANGUAGE_MODELS = "bundle.json", "digests", "language_models"
HEAD_NAMES = {kind.part: name for name, kind in HEADS.items()}
ADAPTER_PARTS = ("adapters", "plain_adapters")
FIRST_PASS = "first_pass"
PART_FILES = {part: f"{part}.safetensors" for part in (*ADAPTER_PARTS, FIRST_PASS, *HEAD_NAMES)}


def bundle_files(folder: Path) -> list[Path]:
    """What a model's folder holds besides the backbone: nothing, unless it was trained here."""
    files = list(filter(Path.is_file, (folder / INDEX, folder / TRAINED_SPEECH)))
    index = read_json(folder / INDEX) if folder / INDEX in files else {}
    parts = [folder / f"{part}.safetensors" for part in index.get("parts", [])]
    return files + parts + saved_files(folder, index.get(LANGUAGE_MODELS, []))


def _content(path: Path) -> object:
    """What a file says, whatever an editor or git did to its layout and its line ends."""
    match path.suffix:
        case ".json":
            return read_json(path)
        case ".yaml":
            return read_mapping(path)
        case ".txt":
            return read_text(path).rstrip("\n")
        case ".arpa":
            return text_digest(path)
    return digest(path)


def _digest_of(content: object) -> str:
    return short_digest(json.dumps(content, sort_keys=True, default=str))


def _side_digests(folder: Path) -> dict[str, str]:
    """Of the backbone's settings and tokens. Its weights have their fingerprint."""
    files = family_of(folder).files(folder)
    small = (path for path in files if path.suffix not in (".safetensors", ".pth", ".bin"))
    return {path.name: _digest_of(_content(path)) for path in small}


def digests_of(folder: Path, index: Mapping[str, Any], parts: Mapping[str, Any]) -> dict[str, str]:
    """Of each file that decides a result. `parts` has the facts of each part's file."""
    names = ("parts", "bounds", "search", "default_head", "head_choice", "keeps_level")
    settings = {name: index.get(name) for name in names}
    contents = {INDEX: settings} | {PART_FILES[name]: facts for name, facts in parts.items()}
    fused = saved_files(folder, index.get(LANGUAGE_MODELS, []))
    contents |= {path.name: _content(path) for path in fused}
    return _side_digests(folder) | {name: _digest_of(own) for name, own in contents.items()}


def refuse_mixed(folder: Path, index: Mapping[str, Any]) -> None:
    parts = {name: weights.read_weights(folder / PART_FILES[name])[1] for name in index["parts"]}
    for name, file in PART_FILES.items():
        if name not in parts and (folder / file).exists():
            raise InputError(f"{folder / file}: is not of this bundle, by its {INDEX}; remove it")
        if name in parts and (kind := parts[name].get("kind")) != name:
            raise InputError(f"{folder / file}: holds the {kind}, not the {name}; copy it again")
    # Bundles of 0.1.0 have no digests.
    if stored := index.get(DIGESTS):
        now = digests_of(folder, index, parts)
        if changed := [name for name in now | stored if now.get(name) != stored.get(name)]:
            raise InputError(
                f"{folder / changed[0]}: is not as the bundle was saved, so it would give other "
                "text; copy it again. Search options can be given as flags"
            )


def settings_digest(folder: Path) -> str:
    return _digest_of(_side_digests(folder))
