"""Splits work over `--nj` jobs, each with its own log."""

import traceback
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

from espnet_geo.errors import InputError, first_line
from espnet_geo.progress import progress


def run_jobs[T, R](
    work: Callable[[int, Sequence[T]], Iterable[R]], items: Sequence[T], nj: int, log_stem: Path
) -> list[R]:
    """Call `work(job, shard)`, which yields a result for each item. One failure fails all.

    Jobs are threads: torch and espeak-ng work outside Python's lock, and the model is shared.
    """
    jobs = max(1, min(nj, len(items)))
    stop = Event()

    def run_job(job: int) -> list[R]:
        shard = items[(job - 1) * len(items) // jobs : job * len(items) // jobs]
        path, results = Path(f"{log_stem}.{job}.log"), []
        with path.open("w", encoding="utf-8", buffering=1) as log:
            print(f"Job {job} of {jobs}: {len(shard)} items", file=log)
            try:
                for result in work(job, shard):
                    if stop.is_set():
                        break
                    results.append(result)
                    bar.update()
            except Exception as error:
                stop.set()
                traceback.print_exc(file=log)
                raise InputError(
                    f"job {job} of {jobs} failed: {first_line(error)}; see {path}"
                ) from error
            print(f"Finished {len(results)} items", file=log)
        return results

    with progress(log_stem.name, items) as bar, ThreadPoolExecutor(jobs) as pool:
        try:
            return [result for shard in pool.map(run_job, range(1, jobs + 1)) for result in shard]
        finally:
            stop.set()
