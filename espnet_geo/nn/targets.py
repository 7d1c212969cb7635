"""Which layers get an adapter."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from torch import nn

from espnet_geo.errors import InputError

# Both passes share the subsampling, and positions are projected once for a whole batch.
_ADAPTABLE = re.compile(r"(subtitle_)?(encoder|decoder)\.(?!embed\.)(?!.*linear_pos$).*")


def find_targets(model: nn.Module, targets: Sequence[str]) -> dict[str, nn.Linear]:
    """The linear layers whose dotted path holds a target, which may use `*`."""
    layers = {
        path: module
        for path, module in model.named_modules()
        if isinstance(module, nn.Linear) and _ADAPTABLE.fullmatch(path)
    }
    chosen: set[str] = set()
    for target in targets or [""]:
        matches = {path for path in layers if fnmatchcase(f".{path}.", f"*.{target}.*")}
        if not matches:
            existing = dict.fromkeys(re.sub(r"\.\d+\.", ".*.", path) for path in layers)
            raise InputError(
                f"adapter target {target!r} matches no layer; this model has {', '.join(existing)}"
            )
        chosen |= matches
    return {path: layer for path, layer in layers.items() if path in chosen}
