"""What we write, in the hands of Kaldi's rules, stock ESPnet and kaldiio."""

import os
import subprocess
import tempfile
from random import Random

import kaldiio
import numpy as np
import pytest
import torch
import yaml
from espnet2.tasks.asr import ASRTask

from benchmarks.corpus_forms import write_rows
from espnet_geo.backbones.espnet.backbone import EspnetBackbone
from espnet_geo.backbones.loading import load_backbone
from espnet_geo.formats import kaldi
from tests.helpers import TINY, geo, random_backbone, refusal, write_audio, write_tables

HEADER = ("audio", "text", "speaker", "lat", "lon")


def assert_valid(folder):
    """The rules of validate_data_dir.sh. With KALDI_UTILS set, that script runs too."""

    def lines(name):
        return [line.split() for line in (folder / name).read_text().splitlines()]

    def holds(*command):
        return not subprocess.run(command, env=os.environ | {"LC_ALL": "C"}).returncode

    ids = [key for key, _ in lines("utt2spk")]
    assert holds("sort", "-k2", "-C", folder / "utt2spk")
    assert [[u, who] for who, *said in lines("spk2utt") for u in said] == lines("utt2spk")
    for path in kaldi.table_files(folder):
        assert holds("sort", "-u", "-k1,1", "-C", path)
        assert path.name == "wav.scp" or [line[0] for line in lines(path.name)] == ids
    assert (folder / "text").read_text().replace("\n", "").isprintable()
    if (folder / "segments").exists():
        assert all(float(start) < float(end) for *_, start, end in lines("segments"))
        assert {line[1] for line in lines("segments")} == {line[0] for line in lines("wav.scp")}
    if utils := os.environ.get("KALDI_UTILS"):
        flags = ["--no-wav"] if (folder / "feats.scp").exists() else ["--no-feats"]
        with tempfile.TemporaryDirectory() as recipe:  # the script takes no space in a path
            os.symlink(utils, f"{recipe}/utils")
            os.symlink(folder, f"{recipe}/data")
            subprocess.run(["utils/validate_data_dir.sh", *flags, "data"], cwd=recipe, check=True)


@pytest.mark.parametrize("seed", range(4))
def test_kaldis_rules_hold_whatever_the_speakers_are_called(tmp_path, seed):
    rng = Random(seed)
    write_audio(tmp_path / "a.wav")
    names = [
        "1",
        "13",
        *("".join(rng.choices("a0-!+'Zé/", k=rng.randint(1, 3))) for _ in range(30)),
    ]
    rows = [("a.wav", "ja\u2028#0 <s>\x07", rng.choice(names), 51, 4) for _ in range(90)]
    write_rows(tmp_path / "m.csv", [HEADER, *rows])
    geo(
        "prepare",
        tmp_path / "m.csv",
        "--output_dir",
        tmp_path / "out",
        "--join_seconds",
        4 * (seed % 2),
    )
    assert_valid(tmp_path / "out")


def test_a_users_ids_are_changed_only_where_kaldi_would_refuse_them(tmp_path):
    audio = write_audio(tmp_path / "a.wav")
    for mark, expected in (("-", ["1-a", "13-a"]), ("_", ["1-1_a", "2-13_a"])):
        lines = {
            "wav_scp": (audio, audio),
            "text": "jn",
            "utt2spk": (1, 13),
            "utt2coords": ("51 4", "51 5"),
        }
        tables = {name: f"1{mark}a {a}\n13{mark}a {b}\n" for name, (a, b) in lines.items()}
        geo("prepare", write_tables(tmp_path / "in", **tables), "--output_dir", tmp_path / mark)
        read = kaldi.read_directory(tmp_path / mark)
        assert [(u.id, u.place.lon) for u in read] == list(zip(expected, (4, 5), strict=True))
        assert_valid(tmp_path / mark)


def test_the_recipes_directories_are_valid_and_kaldiio_reads_them(finished):
    for name in ("all", "train", "dev", "test"):
        assert_valid(finished / "data/demo" / name)
    dev = finished / "data/demo/dev"
    speech = kaldiio.load_scp(str(dev / "wav.scp"), segments=str(dev / "segments"))
    stored = kaldiio.load_scp(str(finished / "exp/demo/features/dev/feats.scp"))
    backbone = load_backbone(finished / "exp/demo/backbone")
    assert list(stored) == list(speech)
    for key, (_, samples) in speech.items():
        np.testing.assert_allclose(stored[key], backbone.features(samples / 32768), atol=1e-3)


def test_stock_espnet_trains_on_a_prepared_directory(tmp_path):
    rows = [(write_audio(tmp_path / f"{n}.wav", 1, 22050), "w1 w2", n, 51, 4) for n in range(4)]
    geo("prepare", write_rows(tmp_path / "m.csv", [HEADER, *rows]), "--output_dir", tmp_path / "d")
    settings = random_backbone().config | {"use_preprocessor": True, "batch_type": "unsorted"}
    for mode in ("train", "valid"):
        settings[f"{mode}_shape_file"] = [str(tmp_path / "d/text")]
        settings[f"{mode}_data_path_and_name_and_type"] = [
            [str(tmp_path / "d/wav.scp"), "speech", "sound"],
            [str(tmp_path / "d/text"), "text", "text"],
        ]
    settings |= {
        "model_conf": {"report_cer": False, "report_wer": False},  # which need editdistance
        "max_epoch": 1,
        "num_workers": 0,
        "use_tensorboard": False,
        "use_matplotlib": False,
    }
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(settings))
    ASRTask.main(cmd=["--config", str(tmp_path / "c.yaml"), "--output_dir", str(tmp_path / "exp")])
    assert (tmp_path / "exp/1epoch.pth").exists()


@pytest.fixture
def features(tmp_path, monkeypatch):
    """A directory with only features, which kaldiio has compressed, under relative paths."""
    monkeypatch.chdir(tmp_path)
    rng, ids = np.random.default_rng(0), [f"s{n // 4:02d}-{n % 4}" for n in range(48)]
    folder = write_tables(
        tmp_path / "in",
        text="".join(f"{key} w1 w2\n" for key in ids),
        utt2spk="".join(f"{key} {key[:3]}\n" for key in ids),
        utt2coords="".join(f"{key} 51.{key[1:3]} 4.{key[1:3]}\n" for key in ids),
    )
    matrices = {key: rng.normal(size=(200, 23)).astype("f4") for key in ids}
    kaldiio.save_ark("f.ark", matrices, scp="in/feats.scp", compression_method=2)
    return folder


def test_archives_pass_from_and_to_kaldiio(features, tmp_path):
    geo("prepare", features, "--output_dir", tmp_path / "out", "--join_seconds", 4)
    assert_valid(tmp_path / "out")
    given, joined = kaldiio.load_scp("in/feats.scp"), kaldiio.load_scp("out/feats.scp")
    assert len(joined) == 24
    for key, turns in kaldi.read_texts(tmp_path / "out/utt2turns").items():
        expected = np.concatenate([given[turn] for turn in turns.split()])
        np.testing.assert_allclose(joined[key], expected, atol=1e-5)
    os.truncate("f.ark", 100_000)
    assert "feats.scp:48: s11-3: cannot read" in refusal("prepare", features, "--output_dir", "new")


@pytest.mark.slow
def test_the_recipe_runs_on_features_with_a_backbone_that_takes_them(features, tmp_path):
    flags = ["run", "--config", TINY, "--corpus", features, "--backbone", tmp_path / "given"]
    flags += ["--stop_stage", 12]
    random_backbone().save(tmp_path / "given")
    assert "has only features, and the model takes audio" in refusal(*flags)
    torch.manual_seed(0)
    config = random_backbone().config | {"input_size": 23, "frontend": None, "frontend_conf": {}}
    EspnetBackbone(config).save(tmp_path / "given")
    geo(*flags)
    geo(
        "decode",
        "--model",
        "exp/demo/model",
        "--data_dir",
        "data/demo/test",
        "--output_dir",
        "o",
        "--two_pass",
    )
    expected = (tmp_path / "exp/demo/decode/crh_gloria/1best_recog/text").read_text()
    assert (tmp_path / "o/1best_recog/text").read_text() == expected != ""
