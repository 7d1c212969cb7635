"""Runs a step where it belongs: here, in several local processes, or as a Slurm job."""

import os
import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil

from espnet_geo.errors import InputError, reason_in
from espnet_geo.workflow.job import Job, ProcessGroup
from espnet_geo.workflow.records import Step, Where


def _in_slurm_job(work: Callable[[Job], None], job: Job, store: Path) -> None:
    names = ("SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID")
    size, rank, local_rank = (int(os.environ[name]) for name in names)
    attempt = store.with_suffix(f".{os.environ.get('SLURM_RESTART_COUNT', 0)}")
    cores = int(os.environ.get("SLURM_CPUS_PER_TASK", 1))
    work(replace(job, slurm=None, nj=cores, group=ProcessGroup(size, rank, local_rank, attempt)))


def loopback_interface() -> str:
    """Each system has its own name for it."""
    interfaces = psutil.net_if_addrs().items()
    return next(name for name, own in interfaces if any(a.address == "127.0.0.1" for a in own))


def _in_local_process(rank: int, work: Callable[[Job], None], job: Job, store: Path) -> None:
    import torch

    # Or gloo would listen on the network.
    os.environ.setdefault("GLOO_SOCKET_IFNAME", loopback_interface())
    torch.set_num_threads(max(1, torch.get_num_threads() // job.processes))
    work(replace(job, group=ProcessGroup(job.processes, rank, rank, store)))


def launch(step: Step, job: Job) -> None:
    job.shards.mkdir(parents=True, exist_ok=True)
    store, is_group = job.shards / uuid.uuid4().hex, step.where is Where.PROCESS_GROUP
    if job.slurm and step.where is not Where.HERE:
        gpus = {Where.PROCESS_GROUP: job.ngpu, Where.DEVICE_JOB: min(1, job.ngpu)}
        work = partial(_in_slurm_job, step.run, job, store)
        job.slurm.run(job.folder, [work], job.num_nodes if is_group else 1, gpus.get(step.where, 0))
    elif is_group and job.processes > 1:
        from torch.multiprocessing.spawn import ProcessException, start_processes

        try:
            start_processes(_in_local_process, (step.run, job, store), job.processes)
        except ProcessException as error:
            raise InputError(f"{step.name}: {reason_in(str(error))}; see {job.logs}") from error
    else:
        step.run(job)
