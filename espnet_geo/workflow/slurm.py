"""Jobs on a Slurm cluster, through submitit."""

import logging
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from espnet_geo.errors import InputError, reason_in
from espnet_geo.files import read_state, short_digest, write_json

MOST_REQUEUES = 50
USUAL_CORES = 4
# Written into each job's script, for srun, pipes in wav.scp, and an uninstalled checkout.
_PASSED_ON = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "SLURM_CONF")
_SET_BY_FLAGS = ("nodes", "ntasks", "ntasks-per-node", "array", "job-name", "output", "error")
_GPU_COUNTS = ("gpus", "gpus-per-node", "gpus-per-task")  # each takes [type:]number
_GPU_RESOURCE = re.compile(r"(?:gres[:/])?gpu(?::([^:,]+?))??(?::\d+)?")
_JOB_ID = re.compile(r"(?m)^\d\S*")  # squeue may also print each cluster's name

log = logging.getLogger(__name__)


@dataclass
class _Task:
    work: Callable[[], None]

    def __call__(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit would outlast scancel
        logging.getLogger("espnet_geo").addHandler(logging.StreamHandler())
        logging.getLogger("espnet_geo").setLevel(logging.INFO)
        self.work()

    def checkpoint(self) -> Any:
        """At its time limit a job is queued again, and resumes as after any kill."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _job_name(exp: Path) -> str:
    return f"geo-{exp.name}-{short_digest(str(exp), 8)}"


def _clusters_file(exp: Path) -> Path:
    """Names those that the last jobs went to, so that a later run finds them by itself."""
    return exp / "log/slurm/clusters.json"


def _own_jobs(exp: Path) -> list[str]:
    """The flags by which squeue and scancel select them."""
    clusters = read_state(_clusters_file(exp))
    return [f"--name={_job_name(exp)}", *([f"--clusters={','.join(clusters)}"] if clusters else [])]


def _queued(exp: Path) -> list[str] | None:
    """None if Slurm does not answer. submitit would ask sacct, which needs accounting."""
    command = ["squeue", "--noheader", "--all", "--format=%i", *_own_jobs(exp)]
    answer = subprocess.run(command, capture_output=True, text=True)
    return None if answer.returncode else _JOB_ID.findall(answer.stdout)


def _with_gpus(options: Mapping[str, str], gpus: int) -> dict[str, str]:
    """The type of GPU is the user's, and their number the job's."""
    own = {key: value for key, value in options.items() if key not in (*_GPU_COUNTS, "gres")}
    resources = list(filter(None, options.get("gres", "").split(",")))
    as_resource = next(filter(None, map(_GPU_RESOURCE.fullmatch, resources)), None)
    resources = [resource for resource in resources if not _GPU_RESOURCE.fullmatch(resource)]
    if gpus and as_resource:
        resources.append(":".join(filter(None, ("gpu", as_resource[1], str(gpus)))))
    elif gpus:
        given = next((options[key] for key in _GPU_COUNTS if key in options), "")
        kind = re.split("[:,]", given)[0]
        own["gpus-per-node"] = f"{kind}:{gpus}" if kind and not kind.isdigit() else str(gpus)
    return own | ({"gres": ",".join(resources)} if resources else {})


def refuse_earlier_jobs(exp: Path) -> None:
    """They outlive a run that was killed outright, and still write into its folder."""
    if (exp / "log/slurm").exists() and shutil.which("squeue") and _queued(exp):
        raise InputError(
            f"{exp}: jobs of an earlier run are at work here; "
            f"wait, or run: {shlex.join(['scancel', *_own_jobs(exp)])}"
        )


@dataclass(frozen=True)
class Slurm:
    settings: Mapping[str, str]  # sbatch's long options; `gpu.` or `cpu.` limits one to such jobs

    @classmethod
    def parse(cls, pairs: Sequence[str]) -> Self:
        # sbatch reads these too, and squeue only one of them.
        cluster = os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS")
        settings = {"clusters": cluster} if cluster else {}
        for pair in pairs:
            if not (parts := re.fullmatch(r"((?:[cg]pu\.)?[a-z][a-z_-]*)(?:=(.+))?", pair)):
                raise InputError(f"--slurm takes sbatch's options as KEY=VALUE, not {pair!r}")
            key = re.sub(r"\bcluster$", "clusters", parts[1].replace("_", "-"))  # sbatch takes both
            settings[key] = parts[2] or ""
            if key.rpartition(".")[2] in _SET_BY_FLAGS:
                raise InputError(f"--slurm {key} is set by the run; use --nj, --ngpu, --num_nodes")
        if "time" not in settings:
            raise InputError("--slurm needs a time limit, such as time=2-00:00:00")
        return cls(settings)

    def _options(self, nodes: int, gpus: int) -> dict[str, str]:
        cores = min(USUAL_CORES, os.cpu_count() or 1)
        options = {"nodes": nodes, "ntasks-per-node": max(1, gpus), "cpus-per-task": cores}
        own = "gpu." if gpus else "cpu."
        return _with_gpus(
            {key: str(value) for key, value in options.items()}
            | {key: value for key, value in self.settings.items() if "." not in key}
            | {key[4:]: value for key, value in self.settings.items() if key.startswith(own)},
            gpus,
        )

    def check(self, nodes: int, gpus: int) -> None:
        """Ask whether such a job could ever run."""
        if absent := [tool for tool in ("sbatch", "srun", "squeue") if not shutil.which(tool)]:
            raise InputError(f"--slurm needs {absent[0]}; start the run on the cluster")
        flags = [f"--{k}={v}" if v else f"--{k}" for k, v in self._options(nodes, gpus).items()]
        command = ["sbatch", "--test-only", *flags, "--wrap=true"]
        if (answer := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise InputError(f"Slurm refuses {' '.join(flags)}: {' '.join(answer.stderr.split())}")

    def run(
        self, exp: Path, works: Sequence[Callable[[], None]], nodes: int = 1, gpus: int = 0
    ) -> None:
        """Submit each as a job, with a process for each GPU of each node, and wait for all."""
        import submitit  # slow to import

        passed = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        options = self._options(nodes, gpus)
        clusters = dict.fromkeys(filter(None, options.get("clusters", "").split(",")))
        write_json(_clusters_file(exp), clusters)
        executor = submitit.SlurmExecutor(exp / "log/slurm", MOST_REQUEUES)
        executor.update_parameters(
            job_name=_job_name(exp),
            nodes=nodes,
            ntasks_per_node=max(1, gpus),
            wckey=None,
            stderr_to_stdout=True,
            additional_parameters={k: v or True for k, v in options.items()},
            setup=[
                shlex.join(["cd", os.getcwd()]),
                shlex.join(["export", "PYTHONUTF8=1", *map("=".join, passed.items())]),
                "export {OMP_NUM_THREADS,SRUN_CPUS_PER_TASK}=$SLURM_CPUS_PER_TASK",
            ],
            srun_args=["--export=ALL", "--kill-on-bad-exit=1"],
        )
        try:
            with submitit.helpers.clean_env():  # this run may itself be a job
                os.environ.update(passed)
                jobs = executor.submit_array([_Task(work) for work in works])
            log.info(f"  waiting for Slurm job {jobs[0].job_id}; see {jobs[0].paths.stdout}")
            started = time.monotonic()
            while _queued(exp) != []:
                time.sleep(min(30, max(0.5, (time.monotonic() - started) / 20)))
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"Slurm refuses the job: {' '.join(str(error).split())}") from error
        except BaseException:
            subprocess.run(["scancel", *_own_jobs(exp)])
            raise
        for job in jobs:
            _refuse_failed(job)


def _refuse_failed(job: Any) -> None:
    tasks = [job.task(n) for n in range(job.num_tasks)] if job.num_tasks > 1 else [job]
    present = set(job.paths.folder.iterdir())  # a listing refreshes NFS's cache
    ended = [task for task in tasks if task.paths.result_pickle in present]
    for task in ended:
        if error := task.exception():
            raise InputError(f"{reason_in(str(error))}; see {task.paths.stdout}")
    if len(ended) < len(tasks):
        raise InputError(
            f"Slurm job {job.job_id} was cancelled or killed; "
            f"run again to resume, or see {tasks[0].paths.stdout}"
        )
