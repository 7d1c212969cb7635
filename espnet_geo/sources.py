"""Reads modules without importing them, so that a step can count code among its inputs."""

import ast
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path

from espnet_geo.errors import InputError
from espnet_geo.files import read_text, short_digest

_ROOT = Path(__file__).parents[1]


def source_file(module: str) -> Path | None:
    top, *below = names = module.split(".")
    if not all(map(str.isidentifier, names)):
        return None
    if top == "espnet_geo":
        places = [_ROOT / top]
    elif spec := find_spec(top):  # which imports nothing, for a name with no dot
        alone = [Path(spec.origin).with_suffix("")] if spec.origin else []
        places = [*map(Path, spec.submodule_search_locations or alone)]
    else:
        return None
    paths = (place.joinpath(*below) for place in places)
    files = (file for path in paths for file in (path / "__init__.py", path.with_suffix(".py")))
    return next(filter(Path.is_file, files), None)


@cache
def _parsed(source: str) -> tuple[str, list[str]]:
    """The code without comments, docstrings and layout, and the modules that it may import."""
    tree, imported = ast.parse(source), []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = "." * node.level + (node.module or "")
            dot = "." if node.module else ""
            imported += [parent, *(parent + dot + alias.name for alias in node.names)]
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = node.body[1:] if ast.get_docstring(node) else node.body
    return ast.unparse(tree), imported


def modules_reached(module: str, within: tuple[str, ...]) -> dict[str, str]:
    """The code of a module, and of those that it imports whose names start with `within`."""
    sources: dict[str, str] = {}
    waiting = [module]
    while waiting:
        if (name := waiting.pop()) in sources or not (path := source_file(name)):
            continue
        try:
            sources[name], imported = _parsed(read_text(path))
        except SyntaxError as error:
            raise InputError(f"{path}:{error.lineno}: {error.msg}") from error
        package = name if path.stem == "__init__" else name.rpartition(".")[0]
        absolute = (resolve_name(own, package) for own in imported if package or own[0] != ".")
        waiting += [own for own in absolute if own.startswith(within)]
    return sources


def code_digest(module: str, within: tuple[str, ...]) -> str:
    return short_digest(repr(sorted(modules_reached(module, within).items())))
