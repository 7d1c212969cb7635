"""Runs our `asr_inference` or stock ESPnet's, and prints the seconds spent in its Python API."""

import sys
import time
from collections.abc import Iterator
from importlib import import_module
from typing import Any


def main() -> None:
    module, seconds = import_module(sys.argv[1]), []

    def clock(owner: type, method: str) -> None:
        call = getattr(owner, method)

        def timed(*arguments: Any, **options: Any) -> Any:
            started = time.perf_counter()
            result = call(*arguments, **options)
            result = list(result) if isinstance(result, Iterator) else result
            seconds.append(time.perf_counter() - started)
            return result

        setattr(owner, method, timed)

    if hasattr(module, "Speech2Text"):
        clock(module.Speech2Text, "batch_decode" if "--batch_size" in sys.argv else "__call__")
    else:
        clock(import_module("espnet_geo.decoding.recognizer").Recognizer, "decode")
    module.main(sys.argv[2:])
    print(sum(seconds))


if __name__ == "__main__":
    main()
