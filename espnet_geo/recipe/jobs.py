"""Splits a step's work into shards, over `--nj` threads or Slurm jobs."""

import pickle
import traceback
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Event, Lock
from typing import Any

from espnet_geo.errors import InputError, first_line
from espnet_geo.files import replacing
from espnet_geo.progress import progress
from espnet_geo.recipe.experiment import Experiment

SHARD_ITEMS = 1000


class Once[T]:
    """Loads on first use: once for all threads, and anew in each Slurm job."""

    def __init__(self, load: Callable[[], T]) -> None:
        self._load, self._lock, self._loaded = load, Lock(), list[T]()

    def __call__(self) -> T:
        with self._lock:
            self._loaded = self._loaded or [self._load()]
        return self._loaded[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return Once, (self._load,)


class _Shard[T, R]:
    def __init__(
        self, work: Callable[[int, Sequence[T]], Iterable[R]], number: int, items: Sequence[T]
    ) -> None:
        self._work, self.number, self.items = work, number, items

    def run(self, result: Path, log_path: Path, goes_on: Callable[[], bool]) -> None:
        if result.exists():
            return
        with log_path.open("w", encoding="utf-8", buffering=1) as log:
            print(f"Shard {self.number}: {len(self.items)} items", file=log)
            results = []
            try:
                for done in self._work(self.number, self.items):
                    if not goes_on():
                        return
                    results.append(done)
            except Exception as error:
                traceback.print_exc(file=log)
                raise InputError(
                    f"shard {self.number} failed: {first_line(error)}; see {log_path}"
                ) from error
            print(f"Finished {len(results)} items", file=log)
        with replacing(result) as scratch:
            scratch.write_bytes(pickle.dumps(results))


def _run_each(shards: Sequence[Callable[[Callable[[], bool]], None]]) -> None:
    for shard in shards:
        shard(lambda: True)


def run_jobs[T, R](
    run: Experiment,
    name: str,
    work: Callable[[int, Sequence[T]], Iterable[R]],
    items: Sequence[T],
    on_device: bool = False,
    most: int = SHARD_ITEMS,
) -> list[R]:
    """Call `work(number, shard)`, which yields a result for each item. One failure fails all.

    A finished shard is kept until its step ends, so that a kill loses only those in progress.
    """
    if not items:
        return []
    count = min(len(items), run.nj * -(-len(items) // (most * run.nj)))
    ends = [number * len(items) // count for number in range(count + 1)]
    results = [run.shards / f"{name}.{number}-of-{count}" for number in range(1, count + 1)]
    # A shard's files are named by its number, so those of another division cannot stay.
    for stale in set(run.shards.glob(f"{name}.*-of-*")) - set(results):
        stale.unlink()
    waiting = [
        partial(
            _Shard(work, n, items[ends[n - 1] : ends[n]]).run, path, run.logs / f"{name}.{n}.log"
        )
        for n, path in enumerate(results, 1)
        if not path.exists()
    ]
    if run.slurm and waiting:
        jobs = min(run.nj, len(waiting))
        works = [partial(_run_each, waiting[job::jobs]) for job in range(jobs)]
        run.slurm.run(run.exp, works, gpus=min(1, run.ngpu) if on_device else 0)
    elif waiting:
        _in_threads(name, waiting, run.nj, len(items) * len(waiting) // count)
    return [result for path in results for result in pickle.loads(path.read_bytes())]


def _in_threads(
    name: str, shards: Sequence[Callable[[Callable[[], bool]], None]], nj: int, items: int
) -> None:
    """torch and espeak-ng work outside Python's lock, and threads share one model."""
    stop = Event()

    def goes_on() -> bool:
        bar.update(bar.n < items)
        return not stop.is_set()

    def run_shard(shard: Callable[[Callable[[], bool]], None]) -> None:
        try:
            if not stop.is_set():
                shard(goes_on)
        except Exception:
            stop.set()
            raise

    with progress(name, range(items)) as bar, ThreadPoolExecutor(nj) as pool:
        try:
            list(pool.map(run_shard, shards))
        finally:
            stop.set()
