"""Dialect speech recognition that needs no metadata."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from espnet_geo.errors import InputError

if TYPE_CHECKING:
    from espnet_geo.decoding.recognizer import Recognizer

__all__ = ["InputError", "load"]


def load(
    model: str | os.PathLike[str],
    device: str = "cpu",
    dtype: str = "float32",
    head: str | None = None,
    **search: Any,
) -> "Recognizer":
    """Load a bundle or a stock ESPnet model's folder. `search` takes `beam_size` and the like."""
    # torch takes seconds to import, and most commands do without it.
    from espnet_geo.bundle import Bundle
    from espnet_geo.decoding.recognizer import Recognizer

    return Recognizer(Bundle.load(Path(model)).to(device, dtype), head, **search)
