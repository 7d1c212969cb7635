import csv
import re
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import soundfile

from espnet_geo.recipe.config import load_config
from espnet_geo.training.task import parse_options
from tests.helpers import ROOT, TINY, geo, read_corpus, write_audio, write_tables


@pytest.mark.slow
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


def test_the_accent_script_splices_each_speakers_words_and_splits_by_place(tmp_path):
    words, header = [f"w{chr(97 + n % 26)}{'x' * (n // 26)}" for n in range(69)], "speaker\t"
    speakers = ["speaker,audio,country,lat,lon,first_language", "us,us.wav,usa,40,-75,english"]
    speakers += [f"s{n},s{n}.wav,peru,{n // 2},5,spanish" for n in range(20)]
    spans = "\t".join(f"{n / 5:.1f}-{n / 5 + 0.1:.1f}" for n in range(69))
    times = [header + "\t".join(words), *(f"{s.split(',')[0]}\t{spans}" for s in speakers[1:])]
    tables = {"speakers.csv": "\n".join(speakers), "word_times.tsv": "\n".join(times)}
    write_tables(tmp_path, **tables)
    for n in range(20):  # each word is a level of its own
        soundfile.write(tmp_path / f"s{n}.wav", np.arange(1, 70, dtype="int16").repeat(1600), 8000)
    manifest = tmp_path / "out/manifest.csv"
    subprocess.run(
        [sys.executable, ROOT / "local/accents.py", tmp_path, tmp_path, manifest], check=True
    )
    rows = list(csv.DictReader(manifest.read_text().splitlines()))
    assert len({row["text"] for row in rows}) == len(rows) == 60
    for row in rows:
        span = [round(8000 * float(row[edge])) for edge in ("start", "end")]
        samples, _ = soundfile.read(manifest.with_name(row["audio"]), dtype="int16")
        pieces = samples[slice(*span)].reshape(23, 800 + 240)
        assert [words[level - 1] for level in pieces[:, 0]] == row["text"].split()
        assert not pieces[:, 800:].any()
    sets = Counter(split for _, split in {(row["lat"], row["split"]) for row in rows})
    assert sets == {"train": 7, "dev": 1, "test": 2}


@pytest.mark.slow
def test_on_the_demo_the_best_system_beats_every_control_by_the_papers_margin(tmp_path):
    geo("run", "--work_dir", tmp_path, "--stop_stage", 10, "--seeds", 0, 1, 2)
    table = (tmp_path / "exp/demo/results/seeds_margin.csv").read_text().splitlines()
    best = next(csv.DictReader(table))
    assert float(best["Fewer errors %"]) >= 8.6


def test_a_learning_rate_in_short_form_is_a_number(tmp_path):
    write_tables(tmp_path, conf="extends: demo\nfinetuning: {optim_conf: {lr: 1e-3}}\n")
    assert load_config(str(tmp_path / "conf")).finetuning["optim_conf"] == {"lr": 0.001}


@pytest.mark.parametrize(
    ("flags", "last"), [([], 11), (["--stop_stage", 13], 13), (["--config", "adapters"], 16)]
)
def test_the_demo_runs_its_studies_only_when_asked(tmp_path, capsys, flags, last):
    geo("run", "--work_dir", tmp_path, "--dry_run", *flags)
    stages = [int(number) for number in re.findall(r"Stage (\d+)", capsys.readouterr().out)]
    assert stages == [*range(1, 12), *{11: [], 13: [12, 13], 16: [16]}[last]]
