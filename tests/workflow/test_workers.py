import os
import signal
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest

from espnet_geo.errors import InputError
from espnet_geo.workflow import Job, Step, map_shards, workers
from espnet_geo.workflow.runner import Background
from tests.helpers import geo
from tests.recipe.test_recipe import options
from tests.workflow.test_cluster import tables


def test_a_step_waits_only_for_what_it_reads_and_learns_of_failures(tmp_path):
    def step(name, inputs=()):
        return Step(name, print, {}, inputs, [tmp_path / name], side_by_side=True)

    def fail_once_released():
        while not (tmp_path / "release").exists():
            time.sleep(0.01)
        raise InputError("it diverged")

    background, written = Background(), tmp_path / "a/weights"
    written.parent.mkdir()
    with workers.started(2):
        background.run(step("slow"), fail_once_released)
        background.run(step("a"), partial(written.write_text, "done"))
        background.wait(step("b", [written]))
        assert written.read_text() == "done"
        (tmp_path / "release").touch()
        with pytest.raises(InputError, match="it diverged"):
            background.wait()


def test_shards_run_in_workers_and_a_killed_one_is_named(tmp_path):
    job = Job(nj=2, step="s", folder=tmp_path)
    job.shards.mkdir(parents=True), job.logs.mkdir()
    with workers.started(2):
        done = map_shards(job, "a", lambda _, own: [(n, os.getpid()) for n in own], range(5))
    numbers, processes = zip(*done, strict=True)
    assert numbers == (0, 1, 2, 3, 4)
    assert os.getpid() not in processes
    with pytest.raises(InputError, match="a worker was killed"), workers.started(2):
        map_shards(job, "b", lambda *_: os.kill(os.getpid(), signal.SIGKILL), range(5))


def test_workers_end_with_a_killed_run():
    code = (
        "import os, time; from espnet_geo.workflow import workers\n"
        "with workers.started(2):\n"
        "    workers.submit(lambda: print(os.getpid(), flush=True) or time.sleep(600)).result()"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as run:
        worker = psutil.Process(int(run.stdout.readline()))
        run.kill()
        run.communicate(timeout=30)  # its output closes once every worker is gone
    assert not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE


@pytest.mark.slow
def test_workers_give_the_tables_of_one_process(work, tmp_path, capsys):
    expected = tables(work)
    for step in ("lora", "gloria", "crh", "ridge", "decode_lora", "decode_crh_gloria"):
        (work / f"exp/demo/records/{step}.json").unlink()
    geo(*options(work, tmp_path, workers=2), "--nj", 2)
    shown = capsys.readouterr().err
    assert "gloria: given to a worker" in shown
    assert "gloria: done in" in shown
    assert tables(work) == expected
