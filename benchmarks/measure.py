"""Time and memory, for the other benchmarks."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from espnet_geo.parallel import map_all
from espnet_geo.workflow.threads import torch_threads


class Cost(NamedTuple):
    seconds: float
    peak_gb: float
    printed: str


def seconds_taken(job: Callable[[], object]) -> float:
    started = time.perf_counter()
    job()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def sharing_a_core(jobs: Sequence[Callable[[], object]]) -> list[float]:
    """Each job's CPU time, while all run at once. A drift in the core's speed hits them alike."""

    def cpu_seconds(job: Callable[[], object]) -> float:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # of this thread
        started = time.thread_time()
        job()
        return time.thread_time() - started

    with torch_threads(1):
        return map_all(cpu_seconds, jobs, len(jobs))


def run_python(*arguments: object) -> Cost:
    """A child's peak starts at its parent's size, so a small process sits between the two."""
    measuring = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", measuring, sys.executable, *map(str, arguments)]
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    printed, _, kilobytes = done.stdout.rstrip().rpartition("\n")
    return Cost(time.perf_counter() - started, int(kilobytes) * 1024 / 1e9, printed)


def run_command(*arguments: object) -> Cost:
    return run_python("-m", "espnet_geo.bin.cli", *arguments)
