"""The controls, the search for rates, seeds, and the joint system."""

import json
import math
import re
import shutil
from statistics import fmean, stdev

import pytest
import torch
import yaml

import espnet_geo
from espnet_geo.backbones.loading import load_backbone
from espnet_geo.bundle import Bundle
from espnet_geo.corpus.speech import waveforms
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.formats import kaldi
from espnet_geo.recipe.config import load_config
from espnet_geo.recipe.rates import MOST_TRIALS, try_rates
from tests.helpers import EAST, TINY, WEST, as_published, geo, refusal
from tests.recipe.studies.test_adapters import table
from tests.recipe.test_recipe import redone
from tests.recipe.test_results import wer

STORED = {"finetuned": 0.001, "gloria": 0.02, "gloria_constant": 0.02, "joint": 0.005}


def flags(finished, folder, **settings):
    brief = {"max_epoch": 2, "num_iters_per_epoch": 4, "patience": 0}
    comparison = {"controls": True, "rates": STORED | {"lora": None}, "trial_share": 0.25}
    comparison["choose_by"] = "loss"
    usual = {"extends": str(TINY), "adapter_training": brief, "comparison": comparison}
    usual |= {"finetuning": {"max_epoch": 1, "num_iters_per_epoch": 3}, "head": {"max_epoch": 2}}
    usual |= {"decoding": {"greedy": True}}
    (config := folder / "config.yaml").write_text(yaml.safe_dump(usual | settings))
    corpus = ["--corpus", finished / "data/demo/all", "--backbone", finished / "exp/demo/backbone"]
    return ["run", "--config", config, "--work_dir", folder, *corpus, "--stop_stage", 11]


@pytest.fixture(scope="module")
def exp(finished, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    geo(*flags(finished, folder, ship="joint_predicted"), "--seeds", 3, 1)
    return folder / "exp/demo"


@pytest.fixture(scope="module")
def test_set(exp):
    return kaldi.read_directory(exp.parents[1] / "data/demo/test")


def texts(exp, system):
    return kaldi.read_texts(exp / "decode" / system / "1best_recog/text")


def optimizer_of(exp, stage):
    return torch.load(exp / stage / "espnet/checkpoint.pth", weights_only=False)["optimizers"][0]


def test_the_budgets_are_the_optimisers_own_and_no_control_has_less(exp):
    budgets = {row["system"]: row for row in table(exp / "results/budgets.csv")}
    stages = {"finetuned": "finetuned_control", "lora": "lora", "crh_gloria": "gloria"}
    stages |= {"gloria_constant": "gloria_constant", "joint_predicted": "joint"}
    for system, stage in stages.items():
        optimizer, row = optimizer_of(exp, stage), budgets[system]
        states = list(optimizer["state"].values())
        assert int(row["updates"]) == 3 + max(int(state["step"]) for state in states) == 11
        assert int(row["parameters"]) == sum(state["exp_avg"].numel() for state in states)
        assert float(row["lr"]) == optimizer["param_groups"][0]["initial_lr"]
    assert max(int(row["updates"]) for row in budgets.values()) == 11
    joint = optimizer_of(exp, "joint")["param_groups"]
    assert [group["initial_lr"] for group in joint] == [STORED["joint"], STORED["finetuned"]]


def test_every_seed_takes_the_rate_that_did_best_on_dev(exp):
    trials = table(exp / "results/rates.csv")
    assert {row["Training"] for row in trials} == {"lora"}
    losses = dict(json.loads((exp / "rates/lora/rate.json").read_text())["trials"])
    assert len(losses) == len(trials) >= 3
    for own in (exp, exp / "seeds/1"):
        rate = optimizer_of(own, "lora")["param_groups"][0]["initial_lr"]
        assert losses[rate] == min(losses.values())
    assert not [*exp.glob("rates/**/*.pth"), *exp.glob("seeds/1/rates")]


@pytest.mark.parametrize("best", [1e-5, 1e-4, 1e-3, 1e-2, 1e-1])
def test_the_search_goes_on_until_the_best_rate_has_a_worse_one_on_either_side(best):
    def loss(rate):
        return math.inf if rate > 20 * best else abs(math.log(rate / best))

    losses = try_rates(1e-3, 10, loss)
    assert min(losses, key=losses.get) == best
    assert min(losses) < best < max(losses)
    assert len(try_rates(1e-3, 10, lambda rate: -rate)) == MOST_TRIALS


def test_adapters_with_no_epochs_are_refused_before_any_training(finished, tmp_path):
    assert "max_epoch is 0" in refusal(
        *flags(finished, tmp_path, adapter_training={"max_epoch": 0})
    )
    assert not (tmp_path / "exp/demo/finetuned").exists()


def test_the_constant_gloria_learnt_nothing_of_the_place(exp):
    def first_layers(stage):
        bundle = Bundle.load(exp / "finetuned").add(exp / stage / "adapters.safetensors")
        return torch.cat([factors.gate_in.weight for _, factors in bundle.adapters.factors()])

    moments = [own["exp_avg"] for own in optimizer_of(exp, "gloria_constant")["state"].values()]
    by_place = [moment for moment in moments if moment.shape == (32, 2)]
    assert by_place
    assert not any(moment.any() for moment in by_place)
    assert not first_layers("gloria").equal(first_layers("gloria_constant"))


def test_seeds_share_their_data_and_one_table_has_their_hypotheses(exp, test_set):
    rows = {row["System"]: row for row in table(exp / "results/seeds.csv")}
    for system, title in (("finetuned", "Fine-tuned"), ("joint_predicted", "Joint, predicted")):
        wers = [wer(test_set, texts(own, system)) for own in (exp, exp / "seeds/1")]
        shown = (rows[title][c] for c in ("Seed 3", "Seed 1", "Mean", "Standard deviation"))
        expected = [*wers, fmean(wers), stdev(wers)]
        assert list(map(float, shown)) == pytest.approx(expected, abs=0.006)
    assert (exp / "RESULTS.md").read_text().startswith("# Results of demo over 2 seeds")
    assert not (exp / "seeds/1/features").exists()
    one, other = (own / "joint/adapters.safetensors" for own in (exp, exp / "seeds/1"))
    assert one.read_bytes() != other.read_bytes()
    best = min(("Fine-tuned", "LoRA", "GLoRIA, constant"), key=lambda c: float(rows[c]["Mean"]))
    assert table(exp / "results/seeds_margin.csv")[0]["Control"] == best


def test_a_second_run_redoes_nothing_and_a_seed_is_given_once(finished, exp, capsys):
    own = flags(finished, exp.parents[1], ship="joint_predicted")
    geo(*own, "--seeds", 3, 1)
    assert redone(capsys) == []
    assert "twice" in refusal(*own, "--seeds", 3, 1, 3)
    assert "give 0 to" in refusal(*own, "--seeds", 3, -1)


def test_a_seed_is_added_to_a_run_that_is_done(finished, tmp_path, capsys):
    own = [*flags(finished, tmp_path, comparison={"controls": False}), "--stop_stage", 5]
    geo(*own)
    redone(capsys)
    geo(*own, "--seeds", 0, 1)
    assert redone(capsys) == ["backbone", "finetuned"]
    assert (tmp_path / "exp/demo/seeds/1/finetuned/model.pth").is_file()


def test_compare_gives_means_over_seeds_and_over_nothing_else(exp, tmp_path):
    shutil.copytree(exp / "results", tmp_path / "rank8/results")
    scores = json.loads((path := tmp_path / "rank8/results/scores.json").read_text())
    scores["settings"]["lora"]["low_rank"]["rank"] = 8
    path.write_text(json.dumps(scores))
    geo("compare", exp, exp / "seeds/1", tmp_path / "rank8", "--output_dir", tmp_path)
    rows = table(tmp_path / "comparison_wer.csv")
    assert [r["Mean of demo, 1"] for r in rows] == [
        r["Mean"] for r in table(exp / "results/seeds.csv")
    ]
    geo("compare", exp, tmp_path / "rank8", "--output_dir", tmp_path)
    assert list(table(tmp_path / "comparison_wer.csv")[0]) == ["System", "demo", "rank8"]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_joint_bundle_locates_with_stage_5s_encoder_and_decodes_with_its_own(
    exp, test_set, tmp_path, dtype
):
    bundle, speech = as_published(exp / "model"), [x for _, x in waveforms(test_set[:4], 16000)]
    assert bundle.backbone.fingerprint == load_backbone(exp / "joint/backbone").fingerprint
    assert bundle.backbone.fingerprint != load_backbone(exp / "finetuned").fingerprint
    bundle.to("cpu", dtype).save(tmp_path / "again")
    results = Recognizer(as_published(tmp_path / "again")).transcribe_all(speech, 16000)
    coords = kaldi.Table(exp / "decode/distribution_gloria/1best_recog/coords")
    for utterance, result in zip(test_set, results, strict=False):
        reach = 1e-4 if dtype == "float32" else 0.05
        assert result.place == pytest.approx(kaldi.place_in(coords, utterance.id), abs=reach)
        assert dtype != "float32" or result.text == texts(exp, "joint_predicted")[utterance.id]


def test_a_joint_bundle_needs_its_first_pass_and_exports_without(exp, test_set, tmp_path):
    shutil.copytree(exp / "model", tmp_path / "model")
    geo(
        "export",
        "--model",
        tmp_path / "model",
        "--output_dir",
        tmp_path / "x",
        "--place",
        "51.0 4.0",
    )
    [(_, samples)] = waveforms(test_set[:1], 16000)
    folded = espnet_geo.load(tmp_path / "x", greedy=True).transcribe(samples, 16000)
    whole = espnet_geo.load(tmp_path / "model").transcribe(samples, 16000, (51, 4))
    assert folded.hypotheses[0].score == pytest.approx(whole.hypotheses[0].score, abs=1e-3)
    shutil.copy(exp / "lora/adapters.safetensors", tmp_path / "model/first_pass.safetensors")
    assert "first_pass" in refusal("export", "--model", tmp_path / "model", "--output_dir", "y")


@pytest.mark.slow
def test_every_system_goes_on_from_a_joint_bundle(finished, exp, tmp_path):
    still = {"controls": True, "rates": dict.fromkeys([*STORED, "lora"], 1e-12)}
    barely = {"optim_conf": {"lr": 1e-12}}
    own = flags(finished, tmp_path, comparison=still, fit_to_corpus=True, finetuning=barely)
    geo(*own, "--backbone", exp / "model")
    later = tmp_path / "exp/demo"
    # Their texts may differ, as BatchNorm's statistics move in fine-tuning at any rate.
    lora = Bundle.load(later / "finetuned").add(later / "lora/adapters.safetensors")
    folded = lora.adapters.fold(lora.backbone.model, lora.adapters.gates(None))
    tuned = Bundle.load(later / "finetuned_control").backbone.model
    torch.testing.assert_close(*(dict(own.named_parameters()) for own in (tuned, folded)))
    old = Bundle.load(exp / "model")
    new = Bundle.load(later / "joint/backbone").add(later / "joint/adapters.safetensors")
    for was, now in zip(
        *(b.adapters.gates(b.coords([WEST, EAST])) for b in (old, new)), strict=True
    ):
        torch.testing.assert_close(now, was)
    assert espnet_geo.load(later / "model").bundle.heads


def test_each_training_has_a_curve_and_each_table_and_figure_a_form_to_publish(exp):
    results = exp / "results"
    points = table(results / "curves.csv")
    assert len({row["Training"] for row in points}) == 9
    history = torch.load(exp / "lora/espnet/checkpoint.pth", weights_only=False)["reporter"][
        "stats"
    ]
    on_dev = [r for r in points if (r["Training"], r["Measure"]) == ("LoRA", "Dev loss")]
    assert [int(row["Updates"]) for row in on_dev] == [4, 8]
    expected = [history[epoch]["valid"]["loss"] for epoch in (1, 2)]
    assert [float(row["Value"]) for row in on_dev] == pytest.approx(expected, abs=0.006)
    for figure in results.glob("*.png"):
        pdf = figure.with_suffix(".pdf").read_bytes()
        assert pdf.startswith(b"%PDF")
        assert b"/Type3" not in pdf
    tables = len(re.findall(r"(?m)^\| -+:? \|", (exp / "RESULTS.md").read_text()))
    assert len(list(results.glob("*.tex"))) == tables


def test_a_given_rate_replaces_the_stored_ones_and_the_paper_has_no_controls(tmp_path):
    (path := tmp_path / "c.yaml").write_text(
        "extends: demo\nadapter_training: {optim_conf: {lr: 0.5}}"
    )
    stored = load_config("demo").comparison.rates
    expected = dict.fromkeys(stored, 0.5) | {"finetuned": stored["finetuned"]}
    assert load_config(str(path)).comparison.rates == expected
    assert len(stored) == 5
    assert not load_config("paper").comparison.controls
    for family in ("whisper", "wav2vec2", "espnet"):
        assert load_config(family).comparison.controls


@pytest.mark.slow
def test_two_processes_search_the_same_rates_by_wer(finished, tmp_path):
    comparison = {"controls": True, "rates": STORED | {"joint": None}, "choose_by": "wer"}
    geo(*flags(finished, tmp_path, comparison=comparison), "--stop_stage", 7, "--num_nodes", 2)
    exp = tmp_path / "exp/demo"
    wers = dict(json.loads((exp / "rates/joint/rate.json").read_text())["trials"])
    assert wers[optimizer_of(exp, "joint")["param_groups"][0]["initial_lr"]] == min(wers.values())
