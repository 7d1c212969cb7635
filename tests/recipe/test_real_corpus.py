"""A corpus of the user's own, with default settings."""

import json
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
import yaml

import espnet_geo
from benchmarks.corpus_forms import write_rows
from espnet_geo.backbones.espnet.backbone import EspnetBackbone
from espnet_geo.backbones.loading import load_backbone
from espnet_geo.backbones.whisper.backbone import WhisperBackbone
from espnet_geo.corpus.options import CorpusOptions
from espnet_geo.corpus.speech import waveforms
from espnet_geo.formats import kaldi
from espnet_geo.recipe import defaults
from espnet_geo.recipe.config import Candidate, load_config
from espnet_geo.recipe.experiment import Experiment, Pretrained
from espnet_geo.recipe.fitting import fitted_config
from espnet_geo.training import task
from espnet_geo.workflow.job import Resources
from tests.audio.media import talk
from tests.helpers import EAST, TINY, geo, noise, random_backbone, refusal, write_audio

TEXT = "is 't a:b"


def write_corpus(folder, recordings, text=TEXT, places=False):
    """Each recording is one speaker's, with six turns of 2 s."""
    rows = [["audio", "text", "speaker", "start", "end", *["lat", "lon"] * places]]
    for n in range(recordings):
        soundfile.write(folder / f"{n}.wav", talk(n % 2) + noise(12, n) / 10, 16000)
        place = [51 + n % 2 / 10, 3 + n / 10] * places
        rows += [[f"{n}.wav", text, f"s{n}", start, start + 2, *place] for start in range(0, 12, 2)]
    return write_rows(folder / f"{recordings}.csv", rows)


def run(corpus, name, *flags, main=geo, **settings):
    """The toy hears only 4 s, so turns are not joined."""
    config = corpus.with_name(f"{name}.yaml")
    config.write_text(yaml.safe_dump({"join_seconds": 0, "adapters": {"rank": 8}} | settings))
    common = ["--corpus", corpus, "--name", name, "--work_dir", corpus.parent, "--config", config]
    return main("run", *common, *flags) or corpus.parent / "exp" / name


def chosen(exp):
    return json.loads((exp / "choice/choice.json").read_text())["chosen"]


def texts(exp, system):
    return kaldi.read_texts(exp / "decode" / system / "1best_recog/text")


def turns_in(exp, name):
    said = kaldi.read_directory(exp.parents[1] / "data" / exp.name / name)
    return {(utterance.audio.name, utterance.start) for utterance in said}


@pytest.fixture(scope="module")
def first(toy, tmp_path_factory):
    """Two interviews with no place, from the default backbone, for which the toy stands in."""
    corpus = write_corpus(tmp_path_factory.mktemp("project"), 2)
    start, backbone = corpus.with_name("toy"), load_backbone(toy)
    # So narrow a model can learn to write only tokens, and at positions, that stand out.
    backbone.model.decoder.embed_positions.weight *= 20
    embeddings = backbone.model.decoder.embed_tokens.weight
    embeddings[backbone.vocabulary.eos] = embeddings[0]  # as the padding token, it is all zeros
    embeddings[[*backbone.tokens.encode(TEXT), backbone.vocabulary.eos]] *= 3
    backbone.save(start)
    learning = {
        "optim_conf": {"lr": 0.01},
        "max_epoch": 2,
        "num_iters_per_epoch": 80,
        "accum_grad": 1,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(defaults, "SMALL", str(start))
        adapters = {"rank": 8, "targets": ["decoder"]}
        return run(corpus, "first", adapter_training=learning, adapters=adapters)


def test_two_interviews_with_no_place_get_plain_adapters_and_an_honest_report(first):
    assert {path.name for path in (first / "decode").iterdir()} == {"pretrained", "lora"}
    assert "cannot show how the model does on a new recording" in (first / "RESULTS.md").read_text()
    card = (first / "model/README.md").read_text()
    assert re.search(r"\| Pretrained .*\| +[\d.]+ \| - ", card)
    assert re.search(r"\| LoRA .*\| +0\.0 \| yes", card)


def test_a_trained_whisper_writes_what_the_stock_one_may_not(first, toy, tmp_path):
    banned = json.loads((toy / "generation_config.json").read_text())["suppress_tokens"]
    assert len({*load_backbone(toy).tokens.encode(TEXT)} & {*banned}) == 2
    geo("export", "--model", first / "model", "--output_dir", tmp_path / "plain")
    for model in (first / "model", tmp_path / "plain"):
        assert espnet_geo.load(model).transcribe(talk()[:32000], 16000).text == TEXT


def test_training_goes_on_from_a_bundle_and_holds_out_nothing_that_it_heard(first, capsys):
    corpus, still = write_corpus(first.parents[1], 3), {"optim_conf": {"lr": 1e-12}, "max_epoch": 1}
    second = run(corpus, "second", "--backbone", first / "model", adapter_training=still)
    assert re.search(r"Plan: LoRA of rank 8.*\n  Expect about \d+ minute", capsys.readouterr().err)
    assert {*texts(second, "lora").values()} == {TEXT} == {*texts(second, "pretrained").values()}
    assert chosen(second)["system"] == "pretrained"
    assert espnet_geo.load(second / "model").transcribe(talk()[:32000], 16000).text == TEXT
    corpus = write_corpus(first.parents[1], 4)
    third = run(
        corpus, "third", "--backbone", second / "model", "--data_seed", 5, "--stop_stage", 2
    )
    for earlier, later in ((first, second), (first, third)):
        assert not turns_in(earlier, "train") & (turns_in(later, "dev") | turns_in(later, "test"))
    assert "Earlier bundle" in (second / "RESULTS.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("controls", [False, True])
def test_gloria_begins_as_the_backbone_and_the_report_tells_of_its_gates(
    toy, tmp_path, capsys, controls
):
    corpus = write_corpus(tmp_path, 6, places=True)
    step = {"optim_conf": {"lr": 1e-12}, "max_epoch": 1, "num_iters_per_epoch": 1}
    flags = ["--backbone", toy, "--stop_stage", 11]
    control = {"controls": controls, "rates": {"finetuned": 1e-12}}
    exp = run(corpus, "a", *flags, adapter_training=step, head={"max_epoch": 2}, comparison=control)
    assert re.search(r"Language: \w+ \(\d+%\)", capsys.readouterr().err)
    for system in ["crh_gloria", *["finetuned", "gloria_constant", "joint_predicted"] * controls]:
        assert texts(exp, system) == texts(exp, "pretrained")
    assert '"Rank channels in use, of 8",8.0' in (exp / "results/gate_spread.csv").read_text()
    recognizer = espnet_geo.load(exp / "model")
    assert recognizer.bundle.adapters is None
    assert recognizer.transcribe(noise(2), 16000).status == "unreliable"
    assert "There are too few places" in (exp / "RESULTS.md").read_text()
    assert recognizer.transcribe(noise(2), 16000, place=EAST).place == EAST


@pytest.mark.slow
def test_a_ruined_fine_tuning_is_not_shipped(finished, tmp_path):
    settings = {"extends": str(TINY), "ship": "best", "finetuning": {"optim_conf": {"lr": 10}}}
    (config := tmp_path / "c.yaml").write_text(yaml.safe_dump(settings))
    start = finished / "exp/demo/finetuned"
    flags = ["--corpus", finished / "data/demo/all", "--backbone", start, "--stop_stage", 11]
    geo("run", "--config", config, "--work_dir", tmp_path, *flags)
    shipped = espnet_geo.load(tmp_path / "exp/demo/model").bundle
    assert (shipped.backbone.fingerprint, shipped.adapters) == (
        load_backbone(start).fingerprint,
        None,
    )


def test_the_search_is_chosen_on_dev_unless_it_is_set(finished, tmp_path):
    backbone = load_backbone(finished / "exp/demo/finetuned")
    backbone.model.decoder.output_layer.bias[-1] += 100  # it only ever wants to end
    backbone.save(tmp_path / "deaf")
    rows = [["audio", "text", "speaker", "start", "end"]]
    for u in kaldi.read_directory(finished / "data/demo/train"):
        rows.append([u.audio, u.text, u.speaker, u.start, u.end])
    corpus, flags = write_rows(tmp_path / "m.csv", rows), ["--backbone", tmp_path / "deaf"]
    exp = run(corpus, "a", *flags, adapter_training={"max_epoch": 1})
    search = chosen(exp)["search"]
    assert search in ({"greedy": True}, {"ctc_weight": 1.0})
    assert espnet_geo.load(exp / "model").bundle.search == search
    assert all(texts(exp, "lora").values())
    trained = yaml.safe_load((exp / "lora/espnet/train.yaml").read_text())
    assert trained["scheduler_conf"]["max_steps"] == trained["num_iters_per_epoch"] // 2
    run(corpus, "a", *flags, adapter_training={"max_epoch": 1}, decoding={"ctc_weight": 0.2})
    assert espnet_geo.load(exp / "model").bundle.search == {"ctc_weight": 0.2}


def test_a_turn_a_little_too_long_is_played_faster_and_loses_none_of_its_sound(toy, tmp_path):
    rows = [["audio", "text", "speaker"]]
    for n, seconds in enumerate((32, 32, 32, 34)):
        rows.append([write_audio(tmp_path / f"{n}.wav", seconds), "ja", f"s{n}"])
    exp = run(write_rows(tmp_path / "m.csv", rows), "a", "--backbone", toy, "--stop_stage", 2)
    [(utterance, samples)] = waveforms(kaldi.read_directory(tmp_path / "data/a/train"), 16000)
    assert (utterance.seconds, len(turns_in(exp, "dev")), len(turns_in(exp, "test"))) == (30, 1, 1)
    assert np.abs(np.fft.rfft(samples)).argmax() == 440 * 32  # all of the tone's cycles
    assert '30",1,' in (tmp_path / "data/a/report/left_out.csv").read_text()


def test_text_that_the_backbone_cannot_spell_is_refused(tmp_path):
    random_backbone().save(tmp_path / "words")
    corpus = write_corpus(tmp_path, 2, "w1 één")
    message = run(corpus, "a", "--backbone", tmp_path / "words", main=refusal)
    assert "50% of the text's tokens are unknown to the backbone, as in één" in message


def test_penalties_weigh_alike_where_a_backbone_takes_the_mean_over_tokens():
    usual = random_backbone()
    mean = EspnetBackbone(usual.config | {"model_conf": {"length_normalized_loss": True}})
    mean.model.load_state_dict(usual.model.state_dict())
    features, text = usual.features(noise(1))[None], torch.tensor([[2, 3, 4]])
    lengths = torch.tensor([features.size(1)]), torch.tensor([3])
    one, other = (
        b.loss(b.model, features.clone(), lengths[0], text, lengths[1]) for b in (usual, mean)
    )
    assert one[0] == other[0]


@pytest.mark.parametrize("family", [WhisperBackbone, EspnetBackbone])
def test_settings_grow_with_the_corpus_from_a_minute_to_a_thousand_hours(family, tmp_path):
    backbone, config = Pretrained(tmp_path, "b", family), load_config(family.default_config)
    experiment = Experiment(tmp_path, "a", config, CorpusOptions(), Resources(), backbone=backbone)
    ranks, batches, updates, gains = [], [], [], []
    for minutes in (1, 5, 70, 300, 2000, 60000):
        config = fitted_config(experiment, 60 * minutes, count := 2 * minutes)
        args = task.parse_options(config.adapter_options(Candidate()))
        heard = args.max_epoch * args.num_iters_per_epoch * args.batch_size
        assert 1.5 * count <= heard <= 10 * count
        steps = args.max_epoch * args.num_iters_per_epoch // args.accum_grad
        assert args.scheduler_conf["max_steps"] == steps
        ranks.append(args.low_rank["rank"])
        batches.append(args.batch_size * args.accum_grad)
        updates.append(steps)
        gains.append(config.adapter_options(Candidate("gloria"))["low_rank"]["options"])
    for values in (ranks, batches):
        assert values == sorted(values)
        assert values[-1] >= 8 * values[0]
    assert updates[-1] > 100 * updates[0]
    assert (gains[0], gains[-1]) == ({"zero_start": True, "gate_gain": 30}, {"zero_start": True})


def test_the_paper_keeps_its_start_its_penalties_and_its_system(tmp_path):
    options = load_config("paper").adapter_options(Candidate("gloria"))
    assert options["low_rank"] == {"rule": "gloria", "rank": 128, "targets": None}
    assert options["penalty_weights"] == {"orthogonality": 0.8, "entropy": 5.0}
    random_backbone().save(tmp_path / "words")
    flags = ["--backbone", tmp_path / "words"]
    message = run(write_corpus(tmp_path, 2), "a", *flags, main=refusal, extends="paper")
    assert "needs coordinates" in message


@pytest.mark.parametrize(("gigabytes", "name"), [(16, "small"), (24, "large-v3-turbo")])
def test_a_gpu_with_room_gets_the_larger_whisper(monkeypatch, gigabytes, name):
    monkeypatch.setattr("espnet_geo.nn.device.device_for", lambda _: "cuda")
    card = SimpleNamespace(total_memory=gigabytes * 1e9)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    assert defaults.default_backbone(1, on_slurm=False) == f"openai/whisper-{name}"


@pytest.mark.slow
def test_with_no_network_the_plan_names_the_backbone_and_a_run_says_what_to_fetch(tmp_path):
    command = [sys.executable, "-m", "espnet_geo.bin.cli", "run", "--name", "mine"]
    command += ["--corpus", write_corpus(tmp_path, 2), "--work_dir", tmp_path]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    plan, real = (
        subprocess.run(command + more, env=offline, capture_output=True, text=True)
        for more in (["--dry_run"], [])
    )
    assert (plan.returncode, real.returncode) == (0, 1)
    assert plan.stdout.startswith("Backbone: openai/whisper-small")
    assert "hf download openai/whisper-small" in real.stderr.splitlines()[-1]
    assert not (tmp_path / "data").exists()
