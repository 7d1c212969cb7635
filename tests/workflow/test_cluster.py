import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from espnet_geo.training import task
from espnet_geo.workflow.job import Job
from espnet_geo.workflow.shards import map_shards
from tests.helpers import TINY, geo, refusal
from tests.recipe.test_recipe import dates, options

COMMAND = [sys.executable, "-m", "espnet_geo.bin.cli", "run", "--config", TINY, "--nj", "2"]


def tables(work):
    """All but the timing."""
    results = (work / "exp/demo/results").glob("*.csv")
    return {path.name: path.read_text() for path in results if path.name != "cost.csv"}


def weights(work, stage):
    return load_file(next((work / "exp/demo" / stage).glob("*.safetensors")))


@pytest.mark.slow
def test_two_processes_train_adapters_and_head_as_one_does(work, tmp_path):
    # Plain descent keeps the size of a gradient, which Adam would hide.
    sgd = {"optim": "sgd", "optim_conf": {"lr": 0.01}, "batch_type": "sorted", "batch_size": 4}
    sgd["shuffle_within_batch"] = False  # or each process would draw other batches from its share
    config = (TINY.parents[1] / "conf/demo.yaml").read_text()
    (tmp_path / "base.yaml").write_text(config.replace("{betas: [0.9, 0.98], fused: true}", "{}"))
    (tmp_path / "tiny.yaml").write_text(
        TINY.read_text().replace("extends: demo", "extends: base.yaml")
    )
    adam = {"optim_conf": {"betas": [0.9, 0.98], "fused": True}}  # as stages 4 and 5 had it
    settings = {
        "backbone_training": adam,
        "finetuning": adam,
        "adapter_training": sgd | {"num_iters_per_epoch": 4},
        "head": {"max_epoch": 3, "batch_size": 5},
    }
    flags = options(work, tmp_path, extends="tiny.yaml", **settings)
    flags += ["--stage", 7, "--stop_stage", 8]
    geo(*flags)
    alone = {stage: weights(work, stage) for stage in ("gloria", "crh")}
    for stage in alone:
        (work / f"exp/demo/records/{stage}.json").unlink()
    geo(*flags, "--num_nodes", 2)
    assert "dist_world_size: 2" in (work / "exp/demo/gloria/espnet/config.yaml").read_text()
    for stage, expected in alone.items():
        trained = weights(work, stage)
        # The softmax ignores this bias, so its gradient is rounding noise.
        expected.pop("scorer.2.bias", None), trained.pop("scorer.2.bias", None)
        torch.testing.assert_close(trained, expected, atol=2e-5, rtol=1e-3)


def test_more_processes_keep_the_effective_batch():
    args = task.parse_options({"accum_grad": 128, "batch_bins": 4000, "dist_world_size": 8})
    task._spread(args)
    assert (args.accum_grad, args.batch_bins) == (16, 32_000)


def test_a_failure_loses_only_the_shard_in_progress(tmp_path):
    job = Job(step="s", folder=tmp_path)
    job.logs.mkdir(parents=True)
    started = []

    def work(number, shard):
        started.append(number)
        assert started != [1, 2, 3]
        return (-item for item in shard)

    with pytest.raises(ValueError, match=r"shard 3 failed.*doubling.3.log"):
        map_shards(job, "doubling", work, range(8), most=2)
    assert map_shards(job, "doubling", work, range(8), most=2) == [-n for n in range(8)]
    assert started == [1, 2, 3, 3, 4]


def test_a_dry_run_says_what_would_run_and_writes_nothing(finished, tmp_path, capsys):
    before = dates(finished)
    geo(*options(finished, tmp_path, adapters={"rank": 2}), "--dry_run")
    listed = dict(re.findall(r"  (\w+): (.*)", capsys.readouterr().out))
    assert listed["gloria"] == "would run, as low_rank.rank changed"
    assert listed["decode_lora"] == "would run if lora gives another result"
    assert listed["crh"] == listed["decode_finetuned"] == "up to date"
    assert dates(finished) == before
    geo("run", "--work_dir", tmp_path / "new", "--dry_run")
    assert {*re.findall(r"  \w+: (.*)", capsys.readouterr().out)} == {
        "would run, as it has not been run"
    }
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("settings", "flags", "message"),
    [
        ({"adapter_training": {"accum_grad": 128}}, [], "nothing would be learnt"),
        ({"finetuning": {"scheduler_conf": {"steps": 1}}}, [], "option does not fit"),
        ({}, ["--ngpu", 99], "GPUs"),
        ({}, ["--slurm", "mem=1G"], "needs a time limit"),
        ({}, ["--slurm", "time=1", "nodes=2"], "--num_nodes"),
    ],
)
def test_what_would_fail_later_is_refused_before_the_features(
    work, tmp_path, settings, flags, message
):
    (work / "exp/demo/records/features.json").unlink()
    assert message in refusal(*options(work, tmp_path, **settings), *flags)
    assert not (work / "exp/demo/records/features.json").exists()


def _raising(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize(
    ("owner", "name", "error", "message"),
    [
        (torch.Tensor, "backward", torch.OutOfMemoryError(), "does not fit in the GPU's memory"),
        (torch.Tensor, "backward", RuntimeError("no kernel image"), "trial step.*no kernel image"),
        (Path, "symlink_to", OSError("not permitted"), "Developer Mode"),
    ],
)
def test_a_machine_that_cannot_train_is_refused_before_the_features(
    work, tmp_path, monkeypatch, owner, name, error, message
):
    (work / "exp/demo/records/features.json").unlink()
    monkeypatch.setattr(owner, name, _raising(error))
    assert re.search(message, refusal(*options(work, tmp_path)))
    assert not (work / "exp/demo/records/features.json").exists()


def test_too_little_disk_is_refused_before_the_features(work, tmp_path, monkeypatch):
    shutil.rmtree(work / "exp/demo/features")
    usage = shutil.disk_usage(work)._replace(free=1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "the stages to come take" in refusal(*options(work, tmp_path))


def test_results_record_what_they_were_made_with(finished):
    facts = json.loads((finished / "exp/demo/results/provenance.json").read_text())
    assert (facts["seed"], facts["config"]["adapters"]["rank"]) == (0, 4)
    assert facts["versions"]["torch"] in torch.__version__
    checksum = subprocess.check_output(["sha256sum", finished / "data/demo/test/text"], text=True)
    assert checksum.startswith(facts["data"]["test/text"])


@pytest.mark.slow
def test_a_run_killed_at_twenty_moments_ends_with_the_same_tables(finished, tmp_path):
    rng, command = random.Random(0), [*COMMAND, "--work_dir", tmp_path]
    for _ in range(20):
        # Counted from its first new file, so that the moments fall in the work, not in imports.
        before = dates(tmp_path)
        process = subprocess.Popen(command, start_new_session=True)
        while process.poll() is None and len(_new_files(tmp_path, before)) < 2:
            time.sleep(0.02)
        time.sleep(rng.uniform(0, 1.6))
        assert process.poll() is None
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    subprocess.run(command, check=True)
    assert tables(tmp_path) == tables(finished)
    assert not list(tmp_path.rglob(".partial*"))


def _new_files(work, before):
    try:
        changed = (path for path, date in dates(work).items() if before.get(path) != date)
        return [path for path in changed if path.suffix not in (".log", ".yaml", ".json")]
    except FileNotFoundError:  # it was renamed meanwhile
        return []


@pytest.mark.slow
def test_a_run_stopped_by_a_full_disk_ends_with_the_same_tables(finished, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200M", "tmpfs", disk]).returncode:
        pytest.skip("a small disk cannot be mounted")
    try:
        command = [*COMMAND, "--work_dir", disk]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            while not (disk / "exp/demo/backbone/espnet/1epoch.pth").exists():
                time.sleep(0.02)
            subprocess.run(["cp", "/dev/zero", disk / "ballast"])
            said = process.communicate()[1]
        assert "the disk is full" in said.splitlines()[-1]
        assert "Traceback" not in said
        (disk / "ballast").unlink()
        subprocess.run(command, check=True)
        assert tables(disk) == tables(finished)
    finally:
        subprocess.run(["umount", disk])


@pytest.mark.slow
@pytest.mark.skipif("GEO_TEST_SLURM" not in os.environ, reason="it names the options of --slurm")
def test_the_recipe_runs_through_slurm_and_resumes_a_cancelled_job(finished, tmp_path):
    work = tmp_path / "my work"
    command = [*COMMAND, "--work_dir", work, "--slurm", *os.environ["GEO_TEST_SLURM"].split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while (
            process.poll() is None
            and not (work / "exp/demo/backbone/espnet/checkpoint.whole.pth").exists()
        ):
            time.sleep(0.02)
        latest = max(
            int(path.name.partition("_")[0]) for path in work.glob("exp/demo/log/slurm/*.out")
        )
        subprocess.run(["scancel", str(latest)], check=True)
        assert "was cancelled" in process.communicate()[1]
    subprocess.run(command, check=True)
    assert any(
        "resuming after epoch 1" in p.read_text() for p in work.glob("exp/demo/log/slurm/*.out")
    )
    assert tables(work) == tables(finished)
