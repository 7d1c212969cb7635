"""Training in several processes on this machine."""

import os
from dataclasses import replace
from pathlib import Path

import torch
from torch.multiprocessing.spawn import ProcessException, start_processes

from espnet_geo.errors import InputError, reason_in
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.records import Job
from espnet_geo.training.team import Team


def _member(rank: int, job: Job, run: Experiment, size: int, store: Path) -> None:
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # or gloo would listen on the network
    torch.set_num_threads(max(1, torch.get_num_threads() // size))
    job(replace(run, team=Team(size, rank, rank, store)))


def spawn(run: Experiment, job: Job, size: int, store: Path) -> None:
    try:
        start_processes(_member, (job, run, size, store), size)
    except ProcessException as error:
        raise InputError(f"{run.step}: {reason_in(str(error))}; see {run.logs}") from error
