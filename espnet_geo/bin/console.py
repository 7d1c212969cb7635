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

SEARCH_FLAGS = tuple(option.name for option in fields(SearchOptions))


@contextmanager
def console(level: str = "INFO") -> Iterator[None]:
    """Show our messages, and turn a refusal into a line and a non-zero exit."""
    logger, handler = logging.getLogger("espnet_geo"), logging.StreamHandler()
    handler.setLevel(level)
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    # ESPnet would otherwise give the root logger a handler, which shows each message again.
    logging.basicConfig(handlers=[logging.NullHandler()])
    try:
        yield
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


def add_switch(parser: argparse.ArgumentParser, flag: str, help: str) -> None:
    parser.add_argument(flag, type=boolean, nargs="?", const=True, metavar="true|false", help=help)


def add_decoding_switches(parser: argparse.ArgumentParser) -> None:
    add_switch(parser, "--two_pass", "predict each place from the speech; utt2coords is not read")
    add_switch(parser, "--greedy", "take the best CTC path, which is quick and less accurate")


def given_search_options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name in SEARCH_FLAGS if (value := getattr(args, name)) is not None}
