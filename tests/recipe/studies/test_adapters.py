import csv
import json
import re

import pytest

from espnet_geo.formats import kaldi
from tests.helpers import geo, refusal
from tests.recipe.test_recipe import options, redone

BRIEFLY = {"num_iters_per_epoch": 2}


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_one_list_gives_the_table_of_adapters_and_a_bundle_of_each(work, tmp_path, capsys):
    listed = [
        {"rule": "lora"},
        *(
            {"rule": r, "training": BRIEFLY | {"use_tensorboard": True}}
            for r in ("regional", "gc_lora")
        ),
    ]
    geo(*options(work, tmp_path, compare_adapters=listed), "--stage", 16, "--stop_stage", 17)
    assert [name for name in redone(capsys) if name.startswith(("adapter_", "lora"))] == [
        "adapter_regional",
        "adapter_gc_lora",
    ]
    assert [*work.glob("exp/demo/adapter_regional/espnet/tensorboard/train/events*")]
    rows = table(work / "exp/demo/adapter_results/adapters.csv")
    assert [row["Place"] for row in rows] == ["", "region's label", "predicted", ""]
    assert rows[0]["WER"] == table(work / "exp/demo/results/summary.csv")[2]["WER, pooled"]
    trials = json.loads((work / "exp/demo/choice/choice.json").read_text())["trials"]
    on_dev = next(trial["wer"] for trial in trials if trial["system"] == "lora")
    assert float(rows[0]["WER on dev"]) == pytest.approx(on_dev, abs=0.006)
    best = min((rows[0], *rows[2:]), key=lambda row: float(row["WER on dev"]))["Adapter"]
    page = (work / "exp/demo/ADAPTERS.md").read_text().replace("\\", "")
    assert f"{best} does best on dev" in page
    assert int(rows[1]["Parameters"]) == 5 * int(rows[0]["Parameters"])
    own, data = work / "exp/demo/adapters/regional", work / "data/demo/test"
    geo(
        "decode",
        "--model",
        own / "model",
        "--data_dir",
        data,
        "--output_dir",
        tmp_path,
        "--two_pass",
    )
    texts = [kaldi.Table(f / "1best_recog/text") for f in (tmp_path, own / "decode/predicted")]
    assert texts[0] == texts[1]


@pytest.mark.slow
@pytest.mark.parametrize("own_corpus", [False, True])
def test_composition_reports_the_mixed_set_and_both_varieties(work, tmp_path, own_corpus):
    adapter = {"front_end": True, "training": BRIEFLY}
    settings = {"composed_per_recorded": [1], "adapter": adapter, "demo_recordings": 8}
    second = ["--second_corpus", tmp_path / "saved/data/demo/standard"] * own_corpus
    geo(*options(work, tmp_path, composition=settings), *second, "--stage", 17, "--stop_stage", 17)
    mixed, dialect, standard = (
        table(work / f"exp/demo/composition_results/{name}.csv")
        for name in ("mixed", "dialect", "second")
    )
    assert [row["Adapter"] for row in mixed][:2] == ["None", "Shared, 1:1"]
    assert dialect[0]["WER"] == table(work / "exp/demo/results/summary.csv")[1]["WER, pooled"]
    assert all(row["MER"] == row["WER"] != row["CER"] for row in standard)
    assert ("no --mixed_corpus" in (work / "exp/demo/COMPOSITION.md").read_text()) == own_corpus


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"compare_adapters": [{"rule": "lora"}, {"rank": 2}]}, "needs a `name`"),
        ({"compare_adapters": [{"rank": 2}, {"rule": "dora"}]}, "no adapter is called 'dora'"),
        ({"compare_adapters": [{"options": {"kernel": 3}}]}, "options of lora.*kernel"),
        (
            {"compare_adapters": [{"training": {"optim_conf": {"rate": 1}}}]},
            "option does not fit.*rate",
        ),
        (
            {"composition": {"composed_per_recorded": [1], "adapter": {"rule": "gloria"}}},
            "no place",
        ),
        ({"composition": {"adapter": {"rule": "absent.EastOnly"}}}, "no module absent"),
        ({"compare_adapters": [{"rule": "json.JSONDecoder"}]}, "no subclass"),
        ({}, "lists nothing"),
    ],
)
def test_a_slip_is_refused_before_any_training(work, tmp_path, settings, message):
    flags = [*options(work, tmp_path, **settings), "--stage", 16, "--stop_stage", 17]
    assert re.search(message, refusal(*flags))
    assert not [*work.glob("exp/demo/adapter_*"), *work.glob("exp/demo/composed_*")]
