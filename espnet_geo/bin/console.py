"""What both command lines share: messages, refusals and flags."""

import argparse
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

from espnet_geo.decoding.options import SearchOptions
from espnet_geo.errors import InputError


@contextmanager
def console() -> Iterator[logging.Handler]:
    """Show our messages, and turn a refusal into a line and a non-zero exit."""
    logger, handler = logging.getLogger("espnet_geo"), logging.StreamHandler()
    handler.setLevel(logging.INFO)
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    # ESPnet would otherwise give the root logger a handler, which shows each message again.
    logging.basicConfig(handlers=[logging.NullHandler()])
    logging.raiseExceptions = False  # a full disk is reported once, not for each line of a log
    try:
        yield handler
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        logger.removeHandler(handler)


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"give true or false, not {text!r}")
    return text.lower() == "true"


def absolute_path(text: str) -> Path:
    """One spelling, so that records match from any folder. A manifest keeps its own folder."""
    path = Path(text)
    return path.parent.resolve() / path.name if path.is_file() else path.resolve()


def at_least(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"give {least} or more")
        return int(text)

    return count


def add_switch(parser: argparse._ActionsContainer, flag: str, help: str) -> None:
    parser.add_argument(flag, type=boolean, nargs="?", const=True, metavar="true|false", help=help)


def add_decoding_flags(parser: argparse.ArgumentParser) -> None:
    add_switch(parser, "--two_pass", "predict each place from the speech; utt2coords is not read")
    add_search_flags(parser)


def add_search_flags(parser: argparse.ArgumentParser) -> None:
    add_switch(
        parser, "--greedy", "take the best CTC path or token, which is quick and less accurate"
    )
    parser.add_argument("--ngpu", type=int, choices=(0, 1), default=0)
    parser.add_argument("--dtype", choices=("float32", "bfloat16", "int8"), default="float32")
    as_in_espnet = "as in ESPnet (default: the bundle's setting)"
    parser.add_argument(
        "--batch_size", type=int, metavar="N", help="at most; memory also limits it"
    )
    for name in ("beam_size", "nbest"):
        parser.add_argument(f"--{name}", type=int, metavar="N", help=as_in_espnet)
    for name in ("ctc_weight", "penalty", "maxlenratio", "minlenratio"):
        parser.add_argument(f"--{name}", type=float, metavar="X", help=as_in_espnet)
    add_switch(parser, "--normalize_length", as_in_espnet)


def given_search_options(args: argparse.Namespace) -> dict[str, Any]:
    names = (option.name for option in fields(SearchOptions))
    return {name: value for name in names if (value := getattr(args, name)) is not None}
