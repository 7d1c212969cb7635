"""Slurm's commands are stand-ins here, with the flags and replies of its manual."""

import os

import pytest

from espnet_geo.errors import InputError
from espnet_geo.workflow.slurm import Slurm, refuse_earlier_jobs

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the stand-ins are shell scripts")
# The job shows in the queue of the cluster `far` alone, until it has been asked about twice.
SQUEUE = """case "$*" in *--clusters=far*)
    echo "CLUSTER: far"; [ "$(grep -c squeue "$CALLS")" -gt 2 ] || echo 7;;
esac"""


@pytest.fixture
def calls(tmp_path, monkeypatch):
    replies = {"sbatch": "echo Submitted batch job 7 on cluster far", "squeue": SQUEUE, "srun": ""}
    for name, reply in replies.items():
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@" >>"$CALLS"\n{reply}\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    return tmp_path / "calls"


@pytest.mark.parametrize("setting", ["clusters=far", "cpu.cluster=far"])
def test_a_job_on_another_cluster_is_waited_for_and_found_by_a_later_run(calls, tmp_path, setting):
    with pytest.raises(InputError, match="job 7 was cancelled"):  # as it leaves no result
        Slurm.parse(["time=1", setting]).run(tmp_path / "exp", [print])
    assert calls.read_text().count("squeue") == 3
    calls.unlink()
    with pytest.raises(InputError, match=r"scancel --name=\S+ --clusters=far"):
        refuse_earlier_jobs(tmp_path / "exp")


@pytest.mark.parametrize(
    ("setting", "flags"),
    [
        ("mem=1G", ["", "--gpus-per-node=1", "--gpus-per-node=4"]),
        ("gpu.gpus-per-node=a100:4", ["", "--gpus-per-node=a100:1", "--gpus-per-node=a100:4"]),
        ("gpus=8", ["", "--gpus-per-node=1", "--gpus-per-node=4"]),
        ("gres=gpu:a100:2", ["", "--gres=gpu:a100:1", "--gres=gpu:a100:4"]),
        ("gres=gpu:2,tmp:9", ["--gres=tmp:9", "--gres=tmp:9,gpu:1", "--gres=tmp:9,gpu:4"]),
    ],
)
def test_a_job_takes_as_many_gpus_as_it_uses_of_the_given_type(calls, setting, flags):
    for gpus in (0, 1, 4):
        Slurm.parse(["time=1", setting]).check(1, gpus)
    lines = map(str.split, calls.read_text().splitlines())
    assert ["".join(flag for flag in line if flag[:3] == "--g") for line in lines] == flags
