"""A digest of code, so that a step can count it among its inputs."""

import ast
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

from espnet_geo.errors import InputError
from espnet_geo.files import read_text, short_digest

_ROOT = Path(__file__).parents[2]


def _file(module: str) -> Path:
    return _ROOT.joinpath(*module.split(".")).with_suffix(".py")


@cache
def _parsed(source: str) -> tuple[str, list[str]]:
    """The code without comments, docstrings and layout, and the modules that it may import."""
    tree, imported = ast.parse(source), []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = "." * node.level + (node.module or "")
            imported += [parent, *(f"{parent}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = node.body[1:] if ast.get_docstring(node) else node.body
    return ast.unparse(tree), imported


def code_digest(module: str, within: tuple[str, ...]) -> str:
    """Of a module of this package, and of those that it imports whose names start with `within`.

    Nothing is imported for it.
    """
    sources: dict[str, str] = {}
    waiting = [module]
    while waiting:
        if (name := waiting.pop()) in sources or not (path := _file(name)).is_file():
            continue
        try:
            sources[name], imported = _parsed(read_text(path))
        except SyntaxError as error:
            raise InputError(f"{path}:{error.lineno}: {error.msg}") from error
        package = name.rpartition(".")[0]
        absolute = (resolve_name(own, package) for own in imported)
        waiting += [own for own in absolute if own.startswith(within)]
    return short_digest(repr(sorted(sources.items())))
