"""Nothing stale is used, and only what is stale is redone."""

import json
import re
import shutil
from random import Random

import pytest
import yaml

from benchmarks.corpus_forms import write_rows
from espnet_geo import sources
from espnet_geo.formats import kaldi
from tests.helpers import PAPERS_SYSTEMS, ROOT, TINY, geo, refusal
from tests.recipe.test_recipe import options, redone


@pytest.mark.slow
def test_a_new_split_is_not_scored_with_the_old_models(work, tmp_path):
    flags = [*options(work, tmp_path), "--data_seed", 3]
    geo(*flags, "--stop_stage", 2)
    for stage in (5, 9, 10, 11, 13):
        for dry_run in ("true", "false"):
            later = ["--stage", stage, "--stop_stage", 15, "--dry_run", dry_run]
            assert "stage 3 is stale" in refusal(*flags, *later)
    assert "stage 1 is stale" in refusal(*options(work, tmp_path), "--stage", 9)


@pytest.mark.parametrize(
    ("settings", "stage"),
    [
        ({"adapters": {"rank": 2}}, 6),
        ({"head": {"max_epoch": 2}}, 8),
        ({"seed": 1}, 4),
        ({"decoding": {"beam_size": 2}}, 9),
    ],
)
def test_a_changed_setting_of_an_earlier_stage_is_refused(work, tmp_path, settings, stage):
    assert f"stage {stage} is stale" in refusal(*options(work, tmp_path, **settings), "--stage", 10)


def test_what_is_stale_but_unread_or_deleted_for_room_stops_nothing(work, tmp_path, capsys):
    geo(*options(work, tmp_path, adapters={"rank": 2}), "--stage", 8, "--stop_stage", 8)
    for name in ("features", "encoder_cache", "early_cache"):
        shutil.rmtree(work / "exp/demo" / name)
    geo(*options(work, tmp_path), "--stage", 9)
    assert redone(capsys) == []


@pytest.mark.slow
def test_the_claim_about_the_test_set_follows_its_tables(work, tmp_path):
    page, data = work / "exp/demo/RESULTS.md", work / "data/demo"
    assert page.read_text().count("No speaker or place in it was trained on") == 2
    tested = kaldi.read_directory(data / "test")[0].speaker
    speakers = dict.fromkeys(kaldi.Table(data / "standard_train/utt2spk"), tested)
    kaldi.write_table(data / "standard_train/utt2spk", speakers)
    geo(*options(work, tmp_path))
    assert "its speakers may have been" in page.read_text()


@pytest.mark.slow
def test_another_systems_hypotheses_are_not_scored_on_other_speech(work, tmp_path):
    geo(*options(work, tmp_path), "--hyp", f"mine={work}/data/demo/test/text")
    segments = work / "data/demo/test/segments"
    segments.write_text(segments.read_text().replace(" 2.50000\n", " 2.00000\n"))
    assert "decode/mine: was made for another test set" in refusal(*options(work, tmp_path))


@pytest.mark.slow
def test_a_corrected_latitude_redoes_only_what_reads_places(work, tmp_path, capsys):
    places = kaldi.Table(path := work / "data/demo/all/utt2coords")
    north = max(kaldi.places_in(work / "data/demo/train"))
    moved = f"{north.lat + 0.1} {north.lon}"
    kaldi.write_table(path, {key: moved if at == str(north) else at for key, at in places.items()})
    geo(*options(work, tmp_path, ship="lora"))
    steps = set(redone(capsys))
    assert {"coords", "gloria", "crh", "bundle"} <= steps
    assert not steps & {"tokens", "features", "backbone", "finetuned", "lora", "decode_lora"}


def test_a_moved_boundary_in_the_corpus_does_not_retrain_the_backbone(work, tmp_path, capsys):
    segments = work / "data/demo/train/segments"
    segments.write_text(segments.read_text().replace(" 2.50000\n", " 2.40000\n", 1))
    geo(*options(work, tmp_path), "--stop_stage", 5, "--nj", 2)
    assert redone(capsys) == ["features", "finetuned"]


@pytest.mark.parametrize(
    ("file", "addition", "expected"),
    [
        ("rules/gloria.py", "SCALE = 2", ["gloria"]),
        ("low_rank.py", "SCALE = 2", ["lora", "gloria"]),
        ("place_gate.py", "SCALE = 2", ["gloria"]),
        ("heads/crh.py", "SCALE = 2", ["crh", "early"]),
        ("heads/base.py", "SCALE = 2", ["crh", "early", "distribution", "ridge", "places"]),
        ("rules/gloria.py", "# a remark", []),
        ("rules/regional.py", "SCALE = 2", []),
    ],
)
def test_the_code_of_an_adapter_or_head_is_an_input(
    finished, tmp_path, capsys, monkeypatch, file, addition, expected
):
    shutil.copytree(ROOT / "espnet_geo/nn", tmp_path / "espnet_geo/nn")
    monkeypatch.setattr(sources, "_ROOT", tmp_path)
    with (tmp_path / "espnet_geo/nn" / file).open("a") as source:
        source.write(f"\n{addition}\n")
    geo(*options(finished, tmp_path), "--dry_run")
    assert re.findall(r"(\w+): would run, as its code changed", capsys.readouterr().out) == expected


def test_records_of_the_release_hold_and_are_brought_up_to_date(work, tmp_path, capsys):
    record = json.loads((path := work / "exp/demo/records/lora.json").read_text())
    inputs = record["inputs"] | {"exp/demo/features/bounds.json": "0"}
    del inputs["its code"]
    path.write_text(json.dumps(record | {"inputs": inputs}))
    geo(*options(work, tmp_path))
    assert redone(capsys) == []
    assert json.loads(path.read_text()) == record


def test_an_emptied_record_redoes_its_step_and_keeps_the_model(work, tmp_path, capsys):
    (work / "exp/demo/records/lora.json").write_text("")
    assert "stage 6 is stale" in refusal(*options(work, tmp_path), "--stage", 9)
    geo(*options(work, tmp_path), "--stop_stage", 6)
    assert redone(capsys) == ["lora"]
    assert (work / "exp/demo/replaced/lora/adapters.safetensors").exists()


class Project:
    """A corpus of twelve places, and settings that train in seconds."""

    def __init__(self, finished, folder, rng):
        self.folder, self.rng, self.finished = folder, rng, finished
        utterances = kaldi.read_directory(finished / "data/demo/train")[:24]
        self.rows = [[u.audio, u.text, u.speaker, *u.place, u.start, u.end] for u in utterances]
        brief = {"max_epoch": 1, "num_iters_per_epoch": 3}
        self.settings = {"extends": str(TINY), "finetuning": brief, "adapter_training": dict(brief)}
        self.settings |= {"head": {"max_epoch": 2}, "decoding": {"greedy": True}}

    def change(self):
        rng, row = self.rng, self.rng.choice(self.rows)
        match rng.choice(["data_seed", "seed", "rank", "search", "text", "place", "time", "row"]):
            case "data_seed" | "seed" as name:
                self.settings[name] = rng.randrange(1, 99)
            case "rank":
                self.settings["adapters"] = {"rank": rng.choice([2, 3])}
            case "search":
                self.settings["decoding"] = {"beam_size": rng.choice([1, 2]), "ctc_weight": 1}
            case "text":
                row[1] = row[1].split(maxsplit=1)[-1]
            case "place":
                for own in (own for own in self.rows if own[2] == row[2]):
                    own[3] += 0.3
            case "time":
                row[6] -= 0.2
            case "row":
                self.rows.remove(row)

    def run(self, work, first=1, last=11):
        header = ("audio", "text", "speaker", "lat", "lon", "start", "end")
        corpus = write_rows(self.folder / "m.csv", [header, *self.rows])
        (config := self.folder / "config.yaml").write_text(yaml.safe_dump(self.settings))
        flags = ["--corpus", corpus, "--backbone", self.finished / "exp/demo/backbone", "--nj", 1]
        stages = ["--stage", first, "--stop_stage", last]
        geo("run", "--config", config, "--work_dir", self.folder / work, *flags, *stages)

    def results(self, work):
        exp = self.folder / work / "exp/demo"
        hyps = [exp / f"decode/{name}/1best_recog/score" for name in PAPERS_SYSTEMS]
        files = [exp / "RESULTS.md", *hyps, *sorted(exp.glob("model/*.safetensors"))]
        return {str(path.relative_to(exp)): path.read_bytes() for path in files}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_any_sequence_of_changes_ends_as_a_clean_run_or_names_the_stale_stage(
    finished, tmp_path, seed
):
    project = Project(finished, tmp_path, rng := Random(seed))
    project.run("work")

    def attempt(first, last):
        """The stale stage that the run names, if it is refused."""
        try:
            project.run("work", first, last)
        except SystemExit as refused:
            stale = int(re.match(r"error: stage (\d+) is stale", str(refused))[1])
            assert stale < first
            return stale

    for _ in range(3):
        project.change()
        attempt(*sorted(rng.choices(range(1, 12), k=2)))
    first = rng.randrange(4, 10)
    while first := attempt(first, 11):
        pass
    project.run("clean")
    assert project.results("work") == project.results("clean")
