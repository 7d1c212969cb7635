"""Which layers get an adapter."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from torch import nn

from espnet_geo.errors import InputError, nearest


class LayerNames(NamedTuple):
    """A family's layers, as regular expressions for their dotted paths."""

    adaptable: str
    front_end: str  # what turns features into the encoder's frames
    # Targets that mean the same in every family.
    attention_output: str
    attention_query_value: str


def find_layers(model: nn.Module, pattern: str) -> dict[str, Any]:
    return {path: part for path, part in model.named_modules() if re.fullmatch(pattern, path)}


def _fits(path: str, target: str, names: LayerNames) -> bool:
    if target in ("attention_output", "attention_query_value"):
        return bool(re.fullmatch(getattr(names, target), path))
    return fnmatchcase(f".{path}.", f"*.{target}.*")


def adaptable_layers(model: nn.Module, names: LayerNames) -> dict[str, nn.Linear]:
    parts = find_layers(model, names.adaptable).items()
    return {path: layer for path, layer in parts if isinstance(layer, nn.Linear)}


def matching(paths: Iterable[str], names: LayerNames, target: str) -> set[str]:
    return {path for path in paths if _fits(path, target, names)}


def find_targets(
    model: nn.Module, names: LayerNames, targets: Sequence[str]
) -> dict[str, nn.Linear]:
    """The linear layers whose dotted path holds a target, which may use `*`."""
    layers, chosen = adaptable_layers(model, names), set[str]()
    for target in targets or [""]:
        if not (matches := matching(layers, names, target)):
            existing = dict.fromkeys(re.sub(r"\.\d+\.", ".*.", path) for path in layers)
            hint = nearest(target, {part for path in layers for part in path.split(".")})
            raise InputError(
                f"adapter target {target!r} matches no layer{hint}; "
                f"this model has {', '.join(existing)}"
            )
        chosen |= matches
    return {path: layer for path, layer in layers.items() if path in chosen}
