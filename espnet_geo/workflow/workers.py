"""Local processes of one thread each, for models too small to keep several threads busy."""

import logging
import multiprocessing
import os
import pickle
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from logging.handlers import QueueHandler, QueueListener
from multiprocessing.connection import Connection
from threading import RLock, Thread
from typing import Any

import cloudpickle
from tqdm import tqdm

from espnet_geo.errors import InputError

_pool: ProcessPoolExecutor | None = None
_package_log = logging.getLogger("espnet_geo")


def _exit_with(lifeline: "Connection[None, None]") -> None:
    """A worker that outlived a killed run would write into the next one's folders."""
    with suppress(EOFError, OSError):
        lifeline.recv()
    os._exit(1)


def _start(lifeline: "Connection[None, None]", messages: Any) -> None:
    Thread(target=_exit_with, args=[lifeline], daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Several progress bars would write over each other.
    os.environ |= {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "TQDM_DISABLE": "1"}
    tqdm.set_lock(RLock())  # its own is a semaphore, which a killed worker would leak
    logging.basicConfig(handlers=[logging.NullHandler()])
    _package_log.setLevel(logging.DEBUG)
    _package_log.addHandler(QueueHandler(messages))


def _call(pickled: bytes) -> None:
    pickle.loads(pickled)()


@contextmanager
def started(count: int) -> Iterator[None]:
    """`submit` works within the block. Work that is unfinished at its end is killed."""
    global _pool
    if count < 2:
        yield
        return
    context = multiprocessing.get_context("spawn")
    (theirs, ours), messages = context.Pipe(duplex=False), context.Queue()
    listener = QueueListener(messages, *_package_log.handlers, respect_handler_level=True)
    listener.start()
    _pool = pool = ProcessPoolExecutor(count, context, _start, (theirs, messages))
    try:
        yield
    except BrokenProcessPool as error:
        raise InputError("a worker was killed, perhaps for lack of memory; lower --nj") from error
    finally:
        _pool = None
        listener.stop()
        ours.close()
        pool.shutdown(cancel_futures=True)


def are_started() -> bool:
    return _pool is not None


def submit(work: Callable[[], object]) -> Future[None]:
    assert _pool
    return _pool.submit(_call, cloudpickle.dumps(work))
