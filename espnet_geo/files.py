"""Reading text, and writing files whole or not at all."""

import filecmp
import hashlib
import io
import json
import logging
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml

from espnet_geo.errors import InputError

PARTIAL = ".partial."
OWNER_MARK = ".espnet_geo"  # a file in each folder that a run fills
# What the letters of other code pages turn into.
_GARBLED = re.compile("[À-ÿ]{4,}|[a-z][\x80-\x90£¥¨¯±³¶¹¼¾¿ˆ˜ƒ†‡‰ŽŸ×÷][a-z]|[ÃÂ][\x80-¿]|[¡-ÿ]{6}")  # noqa: RUF001

log = logging.getLogger(__name__)


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: not UTF-8 text; save it as UTF-8") from error
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8")
    return text


def refuse_large(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{path}: holds {size / 1e6:.0f} MB, over the limit of {limit / 1e6:.0f}")


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        refuse_large(path, path.stat().st_size, limit)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def read_saved_text(path: Path, limit: int) -> str:
    """Text as Excel and Praat save it: UTF-8, UTF-16 with its mark, or Windows-1252."""
    from bs4.dammit import UnicodeDammit  # slow to import

    decoded = UnicodeDammit(read_bytes(path, limit), user_encodings=["utf-8", "cp1252"])
    text = io.StringIO(decoded.unicode_markup or "", newline=None).read()
    if "\0" in text or not re.match("utf|cp1252", decoded.original_encoding or "utf"):
        raise InputError(f"{path}: is not text in a known encoding; save it as UTF-8")
    if decoded.original_encoding == "cp1252" and (word := re.search(r"\w{,20}[^\0-~]\w*", text)):
        if garbled := _GARBLED.search(text):
            raise InputError(f"{path}: reads as {garbled[0]!r} in Windows-1252; save it as UTF-8")
        log.warning(f"{path}: read as Windows-1252. If {word[0]!r} is wrong, save it as UTF-8.")
    return text


def _parse_yaml(text: str) -> object:
    return yaml.load(text, yaml.CSafeLoader)


def read_mapping(path: Path, parse: Callable[[str], object] = _parse_yaml) -> dict[str, Any]:
    """Read a file of `key: value` pairs, by default as YAML."""
    text = read_text(path)
    try:
        mapping = parse(text)
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from error
    if not isinstance(mapping, dict):
        raise InputError(f"{path}: expected `key: value` pairs")
    return mapping


def read_json(path: Path) -> dict[str, Any]:
    return read_mapping(path, json.loads)


@contextmanager
def replacing(path: Path, unless_equal: bool = False) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` if the block succeeds.

    With `unless_equal`, a file that has that content already keeps its date.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{PARTIAL}{os.getpid()}.{path.name}")
    try:
        yield scratch
        if not (unless_equal and path.exists() and filecmp.cmp(scratch, path, shallow=False)):
            scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def locked(folder: Path, flag: str) -> Iterator[None]:
    """Refuse a folder that another process holds. `flag` is how users choose another."""
    from filelock import FileLock, Timeout  # slow to import

    try:
        with FileLock(folder / ".lock", blocking=False):
            yield
    except Timeout as error:
        raise InputError(
            f"{folder}: another run is at work here; wait, or use another {flag}"
        ) from error


def files_in(*paths: Path) -> list[Path]:
    """The files among and under these paths."""
    return [file for path in paths for file in (path, *sorted(path.rglob("*"))) if file.is_file()]


def relative_url(path: Path, folder: Path) -> str:
    """A link from a file in the folder. To another drive of Windows, it has to be absolute."""
    if path.absolute().drive != folder.absolute().drive:
        return path.absolute().as_uri()
    relative = Path(os.path.relpath(path, folder)).as_posix()
    return ("" if relative.startswith("../") else "./") + quote(os.fsencode(relative))


def remove_partial(folder: Path) -> None:
    """What a kill left of files that were being written."""
    for path in folder.rglob(f"{PARTIAL}*"):
        path.unlink()


def require_space(folder: Path, needed: float, purpose: str) -> None:
    present = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if (free := shutil.disk_usage(present).free) < needed:
        raise InputError(
            f"{folder}: has {free / 1e9:.2f} GB free, and {purpose} take about "
            f"{needed / 1e9:.2f}; make room, or work on another disk"
        )


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def text_digest(path: Path) -> str:
    """Of a large text, whatever its line ends."""
    hashed = hashlib.sha256()
    with path.open("rb") as file:
        for line in file:
            if text := line.rstrip(b"\r\n"):
                hashed.update(text + b"\n")
    return hashed.hexdigest()[:16]


def short_digest(content: str | bytes, letters: int = 16) -> str:
    return hashlib.sha256(os.fsencode(content)).hexdigest()[:letters]


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def copy_file(source: Path, target: Path) -> None:
    with replacing(target) as scratch:
        shutil.copyfile(source, scratch)


def read_state(path: Path) -> dict[str, Any]:
    """A record that can be made again. One that is absent, or that a crash damaged, is empty."""
    with suppress(InputError):
        return read_json(path)
    return {}
