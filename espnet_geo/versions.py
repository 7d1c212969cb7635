"""What a result was made with."""

import platform
from contextlib import suppress
from functools import cache
from importlib import metadata

_PACKAGES = (
    "espnet_geo",
    "espnet",
    "torch",
    "transformers",
    "numpy",
    "sentencepiece",
    "silero-vad",
)


@cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):  # an extra
            found[package] = metadata.version(package)
    return found
