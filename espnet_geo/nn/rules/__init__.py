"""The registry of adapters. The rule `gc_lora` is the class `GcLora` in gc_lora.py."""

from pkgutil import iter_modules, resolve_name

from espnet_geo.errors import refuse_unknown
from espnet_geo.nn.low_rank import LowRank


def rule_named(name: str) -> type[LowRank]:
    refuse_unknown("adapter", [name], [module.name for module in iter_modules(__path__)])
    rule: type[LowRank] = resolve_name(f"{__name__}.{name}:{name.title().replace('_', '')}")
    return rule
