import csv
import shutil
import subprocess
import sys

import pytest
import soundfile

from espnet_geo.recipe.config import load_config
from espnet_geo.training.task import parse_options
from tests.helpers import ROOT, TINY, geo, read_corpus, write_audio, write_tables


def test_run_sh_works_from_any_folder_with_paths_from_there(tmp_path):
    shutil.copy(TINY, tmp_path / "my config.yaml")
    flags = ["--config", "my config.yaml", "--stop_stage", "2", "--work_dir", "."]
    subprocess.run([ROOT / "egs2/gcnd_geo/run.sh", *flags], cwd=tmp_path, check=True)
    tables = {path.name for path in (tmp_path / "data/demo/test").iterdir()}
    assert tables == {
        "wav.scp",
        "segments",
        "text",
        "utt2spk",
        "spk2utt",
        "utt2region",
        "utt2coords",
        "utt2place",
        "corpus.json",
    }


@pytest.mark.parametrize("path", sorted(ROOT.glob("conf/*.yaml")), ids=lambda path: path.name)
def test_a_shipped_configuration_loads_by_name(path):
    config = load_config(path.stem)
    assert config == load_config(str(path))
    for stage in (config.backbone_training, config.finetuning, config.adapter_training):
        parse_options(config.trainer_options(stage))


def test_the_gtrp_script_joins_each_places_words(tmp_path):
    tables = {
        "coordinates.csv": "Eijsden Lb,5.7,50.8\nGrouw Fr - Grou Fr,5.8,53.1\n",
        "gold_numeric_106.csv": '\ufefflocality,label\n"Eijsden Lb",3\n"Grouw Fr - Grou Fr",2\n',
    }
    write_tables(tmp_path / "clone/data", **tables)
    for name in ("Eisden_DEEG", "Eisden_VUUR", "Grouw_DEEG"):
        write_audio(tmp_path / f"clone/wav/{name}.wav", seconds=1)
    manifest = tmp_path / "gtrp/manifest.csv"
    subprocess.run(
        [sys.executable, ROOT / "local/gtrp.py", tmp_path / "clone", manifest], check=True
    )
    assert [
        (sorted(u.text.split()), u.place, u.region, soundfile.info(u.audio).duration)
        for u in read_corpus(manifest)
    ] == [(["deeg", "vuur"], (50.8, 5.7), "group 3", 2), (["deeg"], (53.1, 5.8), "group 2", 1)]


@pytest.mark.slow
def test_on_the_demo_a_predicted_place_closes_most_of_the_gap_to_the_true_one(tmp_path):
    geo("run", "--work_dir", tmp_path, "--stop_stage", 10)
    table = (tmp_path / "exp/demo/results/summary.csv").read_text().splitlines()
    pooled = {row["System"]: row["WER, pooled"] for row in csv.DictReader(table)}
    lora, true, predicted, shuffled = (
        float(pooled[name])
        for name in ("LoRA", "GLoRIA, true place", "CRH+GLoRIA", "GLoRIA, shuffled")
    )
    assert predicted < lora < shuffled
    assert lora - predicted >= 0.75 * (lora - true)
    assert lora - float(pooled["Distribution+GLoRIA, by speaker"]) >= 0.9 * (lora - true)


def test_a_learning_rate_in_short_form_is_a_number(tmp_path):
    write_tables(tmp_path, conf="extends: demo\nfinetuning: {optim_conf: {lr: 1e-3}}\n")
    assert load_config(str(tmp_path / "conf")).finetuning["optim_conf"] == {"lr": 0.001}
