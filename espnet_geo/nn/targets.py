"""Which layers get an adapter."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from torch import nn

from espnet_geo.errors import InputError

# Both passes share the subsampling, and positions are projected once for a whole batch.
_ADAPTABLE = re.compile(r"(subtitle_)?(encoder|decoder)\.(?!embed\.)(?!.*linear_pos$).*")
_FRONT_END = re.compile(r"encoder\.(embed\.(conv|out)|conv[12])")
# Targets that mean the same in every family.
_NAMED = {
    "attention_output": r"encoder\..*\.(self_)?attn\.(linear_out|out_proj)",
    "attention_query_value": r"encoder\..*\.(self_)?attn\.(linear_[qv]|[qv]_proj)",
}


def find_front_end(model: nn.Module) -> dict[str, nn.Module]:
    """The layers that turn features into the encoder's frames."""
    return {path: part for path, part in model.named_modules() if _FRONT_END.fullmatch(path)}


def _fits(path: str, target: str) -> bool:
    if target in _NAMED:
        return bool(re.fullmatch(_NAMED[target], path))
    return fnmatchcase(f".{path}.", f"*.{target}.*")


def find_targets(model: nn.Module, targets: Sequence[str]) -> dict[str, nn.Linear]:
    """The linear layers whose dotted path holds a target, which may use `*`."""
    layers = {
        path: module
        for path, module in model.named_modules()
        if isinstance(module, nn.Linear) and _ADAPTABLE.fullmatch(path)
    }
    chosen: set[str] = set()
    for target in targets or [""]:
        matches = {path for path in layers if _fits(path, target)}
        if not matches:
            existing = dict.fromkeys(re.sub(r"\.\d+\.", ".*.", path) for path in layers)
            raise InputError(
                f"adapter target {target!r} matches no layer; this model has {', '.join(existing)}"
            )
        chosen |= matches
    return {path: layer for path, layer in layers.items() if path in chosen}
