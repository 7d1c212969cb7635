"""What both command lines share: messages, refusals and flags."""

import argparse
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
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


def _add_switch(parser: argparse.ArgumentParser, flag: str, help: str) -> None:
    parser.add_argument(flag, type=boolean, nargs="?", const=True, metavar="true|false", help=help)


def add_decoding_flags(parser: argparse.ArgumentParser) -> None:
    _add_switch(parser, "--two_pass", "predict each place from the speech; utt2coords is not read")
    _add_switch(parser, "--greedy", "take the best CTC path, which is quick and less accurate")
    parser.add_argument("--ngpu", type=int, choices=(0, 1), default=0)
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), default="float32")
    as_in_espnet = "as in ESPnet (default: the bundle's setting)"
    for name in ("beam_size", "nbest", "batch_size"):
        parser.add_argument(f"--{name}", type=int, metavar="N", help=as_in_espnet)
    for name in ("ctc_weight", "penalty", "maxlenratio", "minlenratio"):
        parser.add_argument(f"--{name}", type=float, metavar="X", help=as_in_espnet)
    _add_switch(parser, "--normalize_length", as_in_espnet)


def given_search_options(args: argparse.Namespace) -> dict[str, Any]:
    names = (option.name for option in fields(SearchOptions))
    return {name: value for name in names if (value := getattr(args, name)) is not None}
