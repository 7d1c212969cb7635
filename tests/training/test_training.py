import copy

import pytest
import torch
import yaml

from espnet_geo.errors import InputError
from espnet_geo.training import task
from espnet_geo.training.task import GeoTrainer


@pytest.fixture
def train(finished, tmp_path):
    """Trains GLoRIA as the recipe did, with some options changed."""
    options = yaml.safe_load((finished / "exp/demo/gloria/espnet/train.yaml").read_text())
    options |= {"num_iters_per_epoch": 3, "max_epoch": 3}
    sets = [finished / "exp/demo/features" / name for name in ("train", "dev")]
    return lambda name="out", **changes: task.train(options | changes, tmp_path / name, *sets)


def assert_identical(one, other):
    torch.testing.assert_close(one, other, rtol=0, atol=0)


@pytest.mark.parametrize("rule", ["lora", "gloria"])
def test_an_epoch_of_adapters_leaves_every_backbone_tensor_bit_identical(
    train, finished, monkeypatch, rule
):
    built, build = [], task.GeoTask.build_model

    def build_and_keep(args):
        model = build(args)
        built.append((model, copy.deepcopy(model.state_dict())))
        return model

    monkeypatch.setattr(task.GeoTask, "build_model", build_and_keep)
    train(max_epoch=1, low_rank={"rule": rule, "rank": 2, "targets": ["w_1", "src_attn"]})
    [(model, start)] = built
    backbone = torch.load(finished / "exp/demo/finetuned/model.pth")
    assert any("running_mean" in key for key in backbone)
    assert_identical(dict(model.asr.state_dict()), backbone)
    assert not any(torch.equal(start[key], value) for key, value in model.state_dict().items())


@pytest.mark.parametrize("name", ["orthogonality", "entropy"])
def test_each_regulariser_lowers_what_it_measures(train, name):
    def measured(weight):
        weights = {"orthogonality": 0, "entropy": 0, name: weight}
        folder = train(str(weight), penalty_weights=weights).parent
        return torch.load(folder / "checkpoint.pth")["reporter"]["stats"][3]["valid"][name]

    assert measured(1000) < measured(0)


def test_accumulation_beyond_an_epoch_is_refused_before_training(train, tmp_path):
    with pytest.raises(InputError, match="accum_grad is 128, but an epoch has 100 batches"):
        train(accum_grad=128, num_iters_per_epoch=100)
    assert not list(tmp_path.glob("out/*.pth"))


def test_a_warm_up_longer_than_the_run_is_warned_of(train, caplog):
    train(scheduler="warmuplr", scheduler_conf={"warmup_steps": 1500}, max_epoch=1)
    assert "warm-up of 1500 updates is longer than the run's 3" in caplog.text


def test_a_misspelt_option_is_refused(train):
    with pytest.raises(InputError, match="max_epochs"):
        train(max_epochs=2)


@pytest.mark.parametrize("victim", ["checkpoint.pth", "2epoch.pth"])
@pytest.mark.parametrize("written", [0.5, 1.0])
def test_a_kill_during_a_save_resumes_to_the_same_weights(train, monkeypatch, victim, written):
    expected, save, epochs = torch.load(train("undisturbed")), torch.save, []

    def save_until_killed(state, path):
        save(state, path)
        if path.name == victim and epochs[-1] == 2:
            path.write_bytes(path.read_bytes()[: int(written * path.stat().st_size)])
            raise KeyboardInterrupt

    def count_epoch(train_one_epoch=GeoTrainer.train_one_epoch, **arguments):
        epochs.append(arguments["reporter"].get_epoch())
        return train_one_epoch(**arguments)

    monkeypatch.setattr(GeoTrainer, "train_one_epoch", count_epoch)
    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", save_until_killed)
        with pytest.raises(KeyboardInterrupt):
            train()
    assert_identical(torch.load(train()), expected)
    assert epochs == [1, 2, 2, 3]


def test_a_truncated_checkpoint_resumes_from_the_last_whole_one(train, tmp_path, caplog):
    expected = torch.load(train("undisturbed"))
    train(max_epoch=2)
    (tmp_path / "out/checkpoint.pth").write_bytes(b"PK")
    caplog.set_level("INFO", "espnet_geo")
    assert_identical(torch.load(train()), expected)
    assert "resuming after epoch 1" in caplog.text


def test_max_threads_gives_the_same_weights_on_any_number_of_cores(train):
    before, weights = torch.get_num_threads(), []
    try:
        for cores in (1, 2):
            torch.set_num_threads(cores)
            path = train(str(cores), max_epoch=1, low_rank=None, max_threads=1)
            weights.append(torch.load(path))
            assert torch.get_num_threads() == cores
    finally:
        torch.set_num_threads(before)
    assert_identical(*weights)
