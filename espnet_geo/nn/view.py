"""Per-call copies of a model.

State on a shared layer (a gate, or ESPnet's own `self.attn`) races between threads, and is wrong
when two forward passes precede one backward. A view has its own modules and shares the weights.
"""

from collections.abc import Mapping

from torch import nn


def view[M: nn.Module](
    module: M, replaced: Mapping[str, nn.Module | None] = {}, path: str = ""
) -> M:
    """Copy the modules, with those at the dotted paths in `replaced` swapped out."""
    copy = object.__new__(type(module))
    copy.__dict__.update(module.__dict__)
    children = {}
    for name, child in module._modules.items():
        child = replaced.get(path + name, child)
        children[name] = None if child is None else view(child, replaced, f"{path}{name}.")
    copy.__dict__["_modules"] = children
    return copy
