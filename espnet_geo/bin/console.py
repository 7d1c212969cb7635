"""Messages and refusals, as both command lines show them."""

import atexit
import gc
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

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
    atexit.register(gc.freeze)  # a last collection of torch's objects would only delay the exit
    logging.raiseExceptions = False  # a full disk is reported once, not for each line of a log
    try:
        yield handler
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        logger.removeHandler(handler)
