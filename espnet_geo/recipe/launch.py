"""Runs a step where it belongs: here, in several local processes, or as a Slurm job."""

import os
import uuid
from dataclasses import replace
from functools import partial
from pathlib import Path

from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.records import Job, Step, Where
from espnet_geo.training.team import Team


def _in_slurm_job(job: Job, run: Experiment, store: Path) -> None:
    size, rank, local_rank = (
        int(os.environ[f"SLURM_{n}"]) for n in ("NTASKS", "PROCID", "LOCALID")
    )
    attempt = store.with_suffix(f".{os.environ.get('SLURM_RESTART_COUNT', 0)}")
    cores = int(os.environ.get("SLURM_CPUS_PER_TASK", 1))
    job(replace(run, slurm=None, nj=cores, team=Team(size, rank, local_rank, attempt)))


def launch(run: Experiment, step: Step) -> None:
    run = replace(run, step=step.name)
    run.shards.mkdir(parents=True, exist_ok=True)
    store, is_team = run.shards / uuid.uuid4().hex, step.where is Where.TEAM
    size = run.processes if is_team else 1
    if run.slurm and step.where is not Where.HERE:
        gpus = {Where.TEAM: run.ngpu, Where.DEVICE_JOB: min(1, run.ngpu)}.get(step.where, 0)
        work = partial(_in_slurm_job, step.run, run, store)
        run.slurm.run(run.exp, [work], run.num_nodes if is_team else 1, gpus)
    elif size > 1:
        Job("local_team:spawn", step.run, size, store)(run)
    else:
        step.run(run)
