"""The registry of adapters. It needs no torch until a rule is loaded.

The rule `gc_lora` is the class `GcLora` in gc_lora.py. A dotted name, such as
`my_package.EastOnly`, is a class in a module of the user's own.
"""

from pathlib import Path
from pkgutil import iter_modules, resolve_name
from typing import TYPE_CHECKING

from espnet_geo.errors import InputError, first_line, refuse_unknown
from espnet_geo.sources import code_digest, modules_reached, source_file

if TYPE_CHECKING:
    from espnet_geo.nn.low_rank import LowRank

# Beside a rule's own file, what it imports of these counts as its code.
_SHARED_CODE = (f"{__name__}.", "espnet_geo.nn.place_gate", "espnet_geo.nn.low_rank")


def module_of(rule: str) -> str:
    """Refuses a rule that cannot be found. Nothing is imported."""
    if not (module := rule.rpartition(".")[0]):
        refuse_unknown("adapter", [rule], [own.name for own in iter_modules(__path__)])
        return f"{__name__}.{rule}"
    if not source_file(module):
        raise InputError(f"adapter {rule}: no module {module}; install it, or set PYTHONPATH")
    return module


def _code_of(rule: str) -> tuple[str, ...]:
    """The starts of the names of the modules that it is made of."""
    package = [rule.partition(".")[0]] if "." in rule else []
    return (*_SHARED_CODE, *package)


def rule_digest(rule: str) -> str:
    return code_digest(module_of(rule), _code_of(rule))


def refuse_foreign_code(rule: str, folder: Path) -> None:
    """A model in `folder` may name a rule that the user installed, and no other module."""
    if "." not in rule:
        return
    modules = modules_reached(module_of(rule), _code_of(rule))
    files = filter(None, map(source_file, modules))
    is_own_code = any(file.resolve().is_relative_to(folder.resolve()) for file in files)
    if is_own_code or "espnet_geo.nn.low_rank" not in modules:
        raise InputError(
            f"{folder}: names the adapter {rule}, which is no installed rule; "
            "loading a model never runs code from it"
        )


def rule_named(name: str) -> "type[LowRank]":
    from espnet_geo.nn.low_rank import LowRank

    module = module_of(name)
    title = name.rpartition(".")[2] if "." in name else name.title().replace("_", "")
    try:
        rule = resolve_name(f"{module}:{title}")
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"adapter {name}: {first_line(error)}") from error
    if not (isinstance(rule, type) and issubclass(rule, LowRank)):
        raise InputError(f"adapter {name}: is no subclass of espnet_geo.nn.low_rank.LowRank")
    return rule
