import csv
import re
import shutil
import subprocess
import sys

import pytest
import yaml
from filelock import FileLock

from benchmarks.corpus_forms import write_rows
from espnet_geo.formats import kaldi
from espnet_geo.geo.places import Place
from espnet_geo.recipe.stages.decode import shuffle_places
from tests.helpers import PAPERS_SYSTEMS, TINY, geo, refusal, write_audio


def options(work, tmp_path, **settings):
    config = tmp_path / "config.yaml"
    config.write_text(yaml.safe_dump({"extends": str(TINY), **settings}))
    return ["run", "--config", config, "--work_dir", work, "--stop_stage", 11]


def redone(capsys):
    return re.findall(r"(\w+): done in", capsys.readouterr().err)


def dates(work):
    return {path: path.stat().st_mtime_ns for path in work.rglob("[!.]*") if path.is_file()}


def test_a_second_run_redoes_nothing_whatever_the_number_of_jobs(work, tmp_path, capsys):
    before = dates(work)
    geo(*options(work, tmp_path), "--nj", 3, "--stop_stage", 15)
    assert dates(work) == before
    assert "CRH+GLoRIA" in capsys.readouterr().out


@pytest.mark.slow
def test_another_rank_redoes_the_stale_steps_and_says_why(work, tmp_path, capsys):
    old = (work / "exp/demo/gloria/adapters.safetensors").read_bytes()
    geo(*options(work, tmp_path, adapters={"rank": 2}))
    said = capsys.readouterr().err
    assert re.findall(r"(\w+): done in", said) == [
        *("lora", "gloria", "gate_spread", "choose"),
        *(f"decode_{name}" for name, system in PAPERS_SYSTEMS.items() if system.adapters),
        *("score", "results", "bundle"),
    ]
    results = (work / "exp/demo/RESULTS.md").read_text()
    assert "## Location" in results
    assert "not been run on this model: cost (stage 12), perturbation" in results
    assert not (work / "exp/demo/results/atlas.png").exists()
    assert "gloria: redoing, as low_rank.rank changed" in said
    assert "trainable parameters" in said
    assert (work / "exp/demo/replaced/gloria/adapters.safetensors").read_bytes() == old


def test_edited_training_text_is_kept_and_redoes_what_reads_it(work, tmp_path, capsys):
    text = work / "data/demo/train/text"
    text.write_text(edited := text.read_text().replace(" b", " q"))
    geo(*options(work, tmp_path), "--stop_stage", 3)
    assert redone(capsys) == ["tokens", "features"]
    assert text.read_text() == edited


def test_a_deleted_result_is_made_again_the_same_by_more_jobs_than_utterances(
    work, tmp_path, capsys
):
    text = work / "exp/demo/decode/lora/1best_recog/text"
    expected = text.read_text()
    text.unlink()
    geo(*options(work, tmp_path), "--nj", 100)
    assert redone(capsys) == ["decode_lora"]
    assert text.read_text() == expected


def test_a_failed_shard_names_its_log_and_nothing_is_scored(work, tmp_path):
    (work / "exp/demo/RESULTS.md").unlink()
    (broken := tmp_path / "broken.wav").write_text("no audio")
    recordings = kaldi.Table(wav_scp := work / "data/demo/test/wav.scp")
    kaldi.write_table(wav_scp, recordings | {max(recordings): broken})
    message = refusal(*options(work, tmp_path), "--stage", 9, "--nj", 4)
    log = work / "exp/demo/log/decode_pretrained.4.log"
    assert str(log) in message
    assert "cannot read" in log.read_text()
    assert "stage 9 is stale" in refusal(*options(work, tmp_path), "--stage", 10)
    assert not (work / "exp/demo/RESULTS.md").exists()


@pytest.mark.slow
def test_a_given_backbone_keeps_its_tokens_and_the_unknown_rate_is_told(finished, tmp_path, capsys):
    rows = [["audio", "text", "speaker", "lat", "lon", "start", "end"]]
    for u in kaldi.read_directory(finished / "data/demo/train")[:24]:
        rows.append([u.audio, f"{u.text} ø", u.speaker, *u.place, u.start, u.end])
    with (tmp_path / "m.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    backbone = finished / "exp/demo/backbone/espnet"
    geo(
        *options(tmp_path, tmp_path),
        "--corpus",
        tmp_path / "m.csv",
        "--backbone",
        backbone,
        "--name",
        "own",
    )
    said = capsys.readouterr()
    assert 1 < float(re.search(r"train: ([\d.]+)% of the tokens are unknown", said.err)[1]) < 10
    assert "Corpus: m.csv" in said.out
    kept, given = (
        yaml.safe_load((folder / "config.yaml").read_text())
        for folder in (tmp_path / "exp/own/model", backbone)
    )
    assert kept["token_list"] == given["token_list"]


def test_an_own_split_is_kept_and_checked(finished, tmp_path):
    own = tmp_path / "own"
    for name, source in (("train", "train"), ("dev", "test"), ("test", "dev")):
        shutil.copytree(finished / "data/demo" / source, own / name)
    flags = [*options(tmp_path, tmp_path), "--corpus", own, "--stop_stage", 2]
    geo(*flags)
    assert (tmp_path / "data/demo/test/text").read_text() == (own / "test/text").read_text()
    village = kaldi.read_directory(own / "train")[0].place
    kaldi.write_table(
        own / "test/utt2coords", dict.fromkeys(kaldi.read_texts(own / "test/text"), village)
    )
    assert "both train and test" in refusal(*flags)


def test_a_run_never_empties_a_folder_that_is_not_its_own(tmp_path):
    notes = tmp_path / "data/demo/train/notes"
    notes.parent.mkdir(parents=True)
    notes.write_text("mine")
    assert "holds files that no run made" in refusal(*options(tmp_path, tmp_path))
    assert "this run rewrites" in refusal(*options(tmp_path, tmp_path), "--corpus", notes.parent)
    assert "--name" in refusal(*options(tmp_path, tmp_path), "--name", "..")
    assert notes.read_text() == "mine"


def test_a_second_run_in_the_same_folder_is_refused(finished, tmp_path):
    with FileLock(finished / "exp/demo/.lock"):
        assert "another run" in refusal(*options(finished, tmp_path))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"adapters": {"rnak": 2}}, "rnak"),
        ({"adapters": {"rank": "high"}}, "adapters.rank"),
        ({"decoding": {"beam": 2}}, "beam"),
        ({"extends": "paper"}, "needs --backbone"),
        ({"extends": "config.yaml"}, "extends itself"),
    ],
)
def test_a_bad_configuration_is_refused_before_any_work(tmp_path, settings, message):
    assert message in refusal(*options(tmp_path, tmp_path, **settings))
    assert not (tmp_path / "data").exists()


def test_shuffling_moves_every_place():
    places = {f"u{n}": Place(51, n // 2) for n in range(20)}
    shuffled = shuffle_places(places, seed=0)
    assert sorted(shuffled.values()) == sorted(places.values())
    assert all(shuffled[key] != place for key, place in places.items())


@pytest.mark.slow
def test_a_misspelt_target_is_refused_before_any_training(tmp_path):
    assert "'typo' matches no layer" in refusal(
        *options(tmp_path, tmp_path, adapters={"targets": ["w_1", "typo"]})
    )
    assert not (tmp_path / "exp/demo/backbone").exists()


def test_a_deleted_note_on_the_backbone_is_made_again_without_training(work, tmp_path, capsys):
    note = work / "exp/demo/backbone/note"
    expected = note.read_text()
    note.unlink()
    geo(*options(work, tmp_path))
    assert redone(capsys) == ["backbone"]
    assert note.read_text() == expected


def test_max_seconds_caps_joined_turns_and_leaves_longer_ones_out(tmp_path):
    rows = [
        (write_audio(tmp_path / f"{n}.wav", 20), "ja", n, 51, 4 + n / 10, start, end)
        for n in range(3)
        for start, end in ((0, 2), (2, 5), (5, 8), (8, 20))
    ]
    write_rows(
        tmp_path / "m.csv", [("audio", "text", "speaker", "lat", "lon", "start", "end"), *rows]
    )
    flags = options(tmp_path, tmp_path, join_seconds=10, max_seconds=6)
    geo(*flags, "--corpus", tmp_path / "m.csv", "--stop_stage", 2)
    assert [u.seconds for u in kaldi.read_directory(tmp_path / "data/demo/test")] == [5, 3]
    assert (
        '"longer than max_seconds, 6",3,'
        in (tmp_path / "data/demo/report/left_out.csv").read_text()
    )


def test_planning_and_a_run_with_nothing_to_do_need_no_torch(finished):
    script = f"""
import sys
from espnet_geo.bin import cli
for flags in (["--dry_run"], []):
    cli.main(["run", "--config", {str(TINY)!r}, "--work_dir", {str(finished)!r}, *flags])
assert not {{"torch", "espnet2", "matplotlib"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_study_adds_its_section_without_scoring_again(work, tmp_path, capsys):
    page = (work / "exp/demo/RESULTS.md").read_text()
    flags = options(work, tmp_path, studies={"radii_km": [20]})
    geo(*flags)
    assert redone(capsys) == ["results"]
    assert not (work / "exp/demo/results/perturbation.png").exists()
    geo(*flags, "--stage", 13, "--stop_stage", 13)
    assert redone(capsys) == ["perturbation", "perturbation_section", "results"]
    now = (work / "exp/demo/RESULTS.md").read_text()
    assert now != page
    assert re.findall("(?m)^#.*", now) == re.findall("(?m)^#.*", page)
