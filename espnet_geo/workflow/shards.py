"""Splits a step's work into shards, over `--nj` threads, workers or Slurm jobs."""

import math
import pickle
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from threading import Event, Lock
from typing import Any, Literal, NamedTuple

from espnet_geo.errors import InputError, first_line
from espnet_geo.files import replacing
from espnet_geo.parallel import map_all
from espnet_geo.progress import progress
from espnet_geo.workflow import workers
from espnet_geo.workflow.job import Job
from espnet_geo.workflow.threads import torch_threads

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


class _Shard[T, R](NamedTuple):
    work: Callable[[int, Sequence[T]], Iterable[R]]
    number: int
    items: Sequence[T]
    result: Path
    log: Path

    def run(self, goes_on: Callable[[], bool] = lambda: True) -> None:
        if self.result.exists():
            return
        with self.log.open("w", encoding="utf-8", buffering=1) as log:
            print(f"Shard {self.number}: {len(self.items)} items", file=log)
            results = []
            try:
                for done in self.work(self.number, self.items):
                    if not goes_on():
                        return
                    results.append(done)
            except Exception as error:
                traceback.print_exc(file=log)
                reason = f"shard {self.number} failed: {first_line(error)}"
                raise InputError(f"{reason}; see {self.log}") from error
            print(f"Finished {len(results)} items", file=log)
        with replacing(self.result) as scratch:
            scratch.write_bytes(pickle.dumps(results))


def map_shards[T, R](
    job: Job,
    name: str,
    work: Callable[[int, Sequence[T]], Iterable[R]],
    items: Sequence[T],
    needs: Literal["no torch", "cpu", "device"] = "device",
    most: int = SHARD_ITEMS,
) -> list[R]:
    """Call `work(number, shard)`, which yields a result for each item. One failure fails all.

    A shard has at most `most` items. Once finished it is kept until its step ends, so that a kill
    loses only those in progress.
    """
    if not items:
        return []
    # Threads on one GPU would only divide its memory, and wait for each other.
    nj = 1 if needs == "device" and job.ngpu and not job.slurm else job.nj
    count = min(len(items), nj * math.ceil(len(items) / (most * nj)))
    ends = [number * len(items) // count for number in range(count + 1)]
    results = [job.shards / f"{name}.{number}-of-{count}" for number in range(1, count + 1)]
    # A shard's files are named by its number, so those of another division cannot stay.
    for stale in set(job.shards.glob(f"{name}.*-of-*")) - set(results):
        stale.unlink()
    waiting = [
        _Shard(work, n, items[ends[n - 1] : ends[n]], path, job.logs / f"{name}.{n}.log")
        for n, path in enumerate(results, 1)
        if not path.exists()
    ]
    if job.slurm and waiting:
        jobs = min(nj, len(waiting))
        works = [partial(_run_each, waiting[first::jobs]) for first in range(jobs)]
        job.slurm.run(job.folder, works, gpus=min(1, job.ngpu) if needs == "device" else 0)
    elif waiting and needs == "device" and workers.are_started():
        for done in progress(name, [workers.submit(shard.run) for shard in waiting]):
            done.result()
    elif waiting:
        with nullcontext() if needs == "no torch" else torch_threads(shared_by=nj):
            _in_threads(name, waiting, nj)
    return [result for path in results for result in pickle.loads(path.read_bytes())]


def _run_each(shards: Sequence[_Shard[Any, Any]]) -> None:
    for shard in shards:
        shard.run()


def _in_threads(name: str, shards: Sequence[_Shard[Any, Any]], nj: int) -> None:
    """torch and subprocesses work outside Python's lock, and threads share one model."""
    stop, total = Event(), sum(len(shard.items) for shard in shards)

    def goes_on() -> bool:
        bar.update(bar.n < total)
        return not stop.is_set()

    def run(shard: _Shard[Any, Any]) -> None:
        try:
            if not stop.is_set():
                shard.run(goes_on)
        except Exception:
            stop.set()
            raise

    with progress(name, range(total)) as bar:
        try:
            map_all(run, shards, nj)
        finally:
            stop.set()
