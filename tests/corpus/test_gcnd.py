import csv
import json
import re
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from benchmarks import corpus_forms as forms
from espnet_geo.corpus.speech import waveforms
from espnet_geo.errors import InputError
from espnet_geo.formats import kaldi
from espnet_geo.formats.utterance import Utterance
from espnet_geo.geo.places import Place
from tests.helpers import TINY, geo, read_corpus, refusal, write_audio


def copy_audio(turn, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, *soundfile.read(turn.audio))


@pytest.fixture
def gcnd(tmp_path):
    audio, place = write_audio(tmp_path / "tone.wav", 4, 44100), Place(50.97, 2.43)
    first = Utterance("", "K311a_1", audio, 0.5, 1.25, "Hij#is ggg thuis...", "K311a_1_2", place)
    first.region, first.place_name = "Frans-Vlaams", "Bergen"
    asked = replace(first, start=1.5, end=2, text="Waar?", speaker="Int_VV", interviewer=True)
    mumbled = replace(first, start=2, end=3, text="xxx")
    return forms.write_gcnd(tmp_path / "gcnd", [first, asked, mumbled], copy_audio)


def edit(gcnd, pattern, replacement):
    path = gcnd / "folia/gcnd.1.folia.xml"
    path.write_text(re.sub(pattern, replacement, path.read_text()))


def test_the_recordings_own_place_and_the_segments_own_text_are_read(gcnd):
    (gcnd / "K311a_1/K311a_1.eaf").write_text("passed over")
    [turn] = read_corpus(gcnd)
    assert (turn.recording, turn.speaker, turn.start, turn.end) == (
        "K311a_1",
        "K311a_1_2",
        0.5,
        1.25,
    )
    assert (turn.text, turn.place, turn.region) == ("hij is thuis", (50.97, 2.43), "Frans-Vlaams")


def test_layers_and_interviewers_can_be_chosen(gcnd):
    assert [turn.text for turn in read_corpus(gcnd, layer="light")] == ["hie is thuis"]
    assert [t.text for t in read_corpus(gcnd, keep_interviewers=True)] == ["waar", "hij is thuis"]
    edit(gcnd, '<t class="heavy.*?</t>', "")
    with pytest.raises(InputError, match="has the layers lightNormalization, not heavy"):
        read_corpus(gcnd)


def test_an_early_export_takes_coordinates_from_a_table(gcnd, tmp_path):
    edit(gcnd, "<latitude>.*?</longitude>", "<kloeke_code>K311a</kloeke_code>")
    assert [turn.place for turn in read_corpus(gcnd)] == [None]
    table = forms.write_rows(tmp_path / "k.xlsx", [("Kloeke code", "lat", "lon"), ("K311a", 51, 5)])
    [turn] = read_corpus(gcnd, places=table)
    assert (turn.place, turn.region) == ((51, 5), "Frans-Vlaams")


def test_prepare_records_choices_and_drops_and_changes_no_source_and_writes_no_name(gcnd, tmp_path):
    def contents(folder):
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    before, out = contents(gcnd), tmp_path / "out"
    geo("prepare", gcnd, "--output_dir", out, "--layer", "light")
    assert contents(gcnd) == before
    assert not any(forms.SECRET_NAME.encode() in data for data in contents(out).values())
    assert json.loads((out / "corpus.json").read_text())["choices"]["layer"] == "lightNormalization"
    with (out / "report/dropped.csv").open() as file:
        dropped = [
            (row["Reason"], row["Where"][-6:], row["Seconds"]) for row in csv.DictReader(file)
        ]
    assert sorted(dropped) == [
        ("interviewer", ".xml:9", "0.5"),
        ("no words in the layer", "xml:10", "1.0"),
    ]


def test_faults_in_many_files_come_in_one_report_and_can_be_skipped(gcnd, tmp_path):
    good = (gcnd / "folia/gcnd.1.folia.xml").read_text()
    edit(gcnd, "xxx", "ja")
    edit(gcnd, "00:00:03.000", "00:01:03.000")
    (gcnd / "folia/gcnd.2.folia.xml").write_text(good[:-20])
    (gcnd / "folia/gcnd.3.folia.xml").write_text(good.replace("K311a", "K312a"))
    flags = ["prepare", gcnd, "--output_dir", tmp_path / "out"]
    message = refusal(*flags)
    for fault in ("1.folia.xml:10: runs to 63", "2.folia.xml:10: is damaged", "no audio called"):
        assert fault in message
    assert not (tmp_path / "out").exists()
    geo(*flags, "--skip_faulty")
    assert list(kaldi.read_texts(tmp_path / "out/text").values()) == ["hij is thuis"]
    assert (tmp_path / "out/report/dropped.csv").read_text().count("faulty,") == 3


@pytest.fixture(scope="module")
def demo(finished):
    return kaldi.read_directory(finished / "data/demo/all")


@pytest.mark.parametrize(
    "write", [forms.write_gcnd, forms.write_elan, forms.write_textgrids, forms.write_manifest]
)
def test_the_demo_corpus_reads_the_same_from_each_form(demo, tmp_path, write):
    def facts(turns):
        return [(u.text, u.start, u.end, u.place, u.region, u.speaker, u.recording) for u in turns]

    target = tmp_path / "in" / "m.xlsx" if write is forms.write_manifest else tmp_path / "in"
    read = read_corpus(write(target, demo, copy_audio), tmp_path)
    assert facts(read) == facts(demo)
    for (_, ours), (_, spoken) in zip(waveforms(read, 16000), waveforms(demo, 16000), strict=True):
        assert np.corrcoef(ours, spoken)[0, 1] > 0.98


@pytest.mark.slow
def test_the_recipe_runs_through_on_the_gcnd_form(demo, finished, tmp_path, capsys):
    corpus = forms.write_gcnd(tmp_path / "gcnd", demo, copy_audio)
    (tmp_path / "c.yaml").write_text(f"{{extends: {TINY}, join_seconds: 10}}")
    flags = ["run", "--config", tmp_path / "c.yaml", "--corpus", corpus, "--work_dir", tmp_path]
    flags += ["--backbone", finished / "exp/demo/backbone", "--stop_stage", 11]
    geo(*flags)
    assert "layer heavyNormalization" in (tmp_path / "exp/demo/RESULTS.md").read_text()
    test = kaldi.read_directory(tmp_path / "data/demo/test")
    assert {utterance.seconds for utterance in test} == {5}
    report = (tmp_path / "data/demo/report/REPORT.md").read_text()
    assert re.search(
        rf"All regions +\| test +\| +{5 * len(test) / 3600:.3f} \| +{len(test)} ", report
    )

    audio = tmp_path / "data/demo/audio/all"
    converted = {path: path.stat().st_mtime_ns for path in audio.iterdir()}
    capsys.readouterr()
    geo(*flags)
    assert "done in" not in capsys.readouterr().err
    edit(corpus, "<naam>Quirinus", "<naam>Cornelis")
    geo(*flags)
    assert re.findall(r"(\w+): done in", capsys.readouterr().err) == ["corpus"]
    assert {path: path.stat().st_mtime_ns for path in audio.iterdir()} == converted
    outline = {"type": "Polygon", "coordinates": [[[2, 50], [6, 50], [6, 52], [2, 52]]]}
    (tmp_path / "b.json").write_text(json.dumps(outline))
    geo(*flags, "--boundary", tmp_path / "b.json")
    assert re.findall(r"(\w+): done in", capsys.readouterr().err) == ["split", "score", "places"]
