"""What the release be73833 stored, as fixtures/make_release.py packed it."""

import csv
import json
import tarfile

import pytest

import espnet_geo
from espnet_geo.formats import kaldi
from espnet_geo.geo.places import CAUTION
from espnet_geo.transcription.transcriber import Transcriber
from tests.helpers import ROOT, geo, read_corpus


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(ROOT / "tests/fixtures/be73833.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    # As in Kaldi, whoever moves the audio edits wav.scp. A transcript folder finds its own.
    wav_scp = tmp_path / "data/wav.scp"
    wav_scp.write_text(wav_scp.read_text().replace("/tmp/release", str(tmp_path)))
    return tmp_path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def assert_holds(new, old):
    """It may have gained keys."""
    if isinstance(old, dict):
        for key in old:
            assert_holds(new[key], old[key])
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_holds(*pair)
    else:
        assert new == old


def test_the_bundle_opens_whole_and_saves_the_same_weights(stored):
    bundle, index = espnet_geo.load(stored / "model").bundle, stored / "model/bundle.json"
    assert (bundle.adapters.settings.rule, len(bundle.heads)) == ("gloria", 3)
    bundle.save(stored / "again")
    old, new = (json.loads(path.read_text()) for path in (index, stored / "again/bundle.json"))
    del old["versions"], old["format"]
    assert old == {name: new[name] for name in old}
    before, after = contents(stored / "model"), contents(stored / "again")
    assert {name for name in before if before[name] != after[name]} <= {"bundle.json", "README.md"}


def test_the_data_directory_opens_whole(stored):
    utterances = kaldi.read_directory(stored / "data")
    assert [(u.text, u.speaker, u.place, u.place_name, u.region, u.end) for u in utterances] == [
        ("één twee", "anna", (51.05, 3.72), "Gent", "Oost", 2.5),
        ("drie", "bert", (51.21, 3.22), "Brugge", "West", 5.0),
    ]
    geo("prepare", stored / "data", "--output_dir", stored / "again")
    old, new = (contents(stored / name) for name in ("data", "again"))
    assert json.loads(new.pop("corpus.json")) == json.loads(old.pop("corpus.json"))
    assert new == old


@pytest.mark.parametrize(
    ("name", "flags"), [("given", []), ("predicted", ["--head", "distribution"])]
)
def test_decoding_gives_the_same_text_and_places(stored, name, flags):
    inputs = ["--model", stored / "model", "--data_dir", stored / "data"]
    geo("decode", *inputs, "--output_dir", stored / "now", *flags)
    old, new = stored / name / "1best_recog", stored / "now/1best_recog"
    assert contents(old).keys() == contents(new).keys()
    assert kaldi.read_texts(new / "text") == kaldi.read_texts(old / "text")
    for table in contents(old).keys() & {"score", "coords", "radius"}:
        was, now = (" ".join(kaldi.Table(own / table).values()).split() for own in (old, new))
        assert list(map(float, now)) == pytest.approx(list(map(float, was)), abs=0.011)


def test_the_transcript_folder_is_kept_with_its_edit_and_needs_no_decoding(stored, monkeypatch):
    folder = stored / "transcripts"
    before = contents(folder)
    monkeypatch.delattr(Transcriber, "decode")
    batch = espnet_geo.transcribe(stored / "audio", stored / "model", folder)
    assert (batch.failures, len(batch.interviews)) == ({}, 1)
    for name in ("a.eaf", "a.TextGrid", "a.srt"):
        assert contents(folder)[name] == before[name]
    now = contents(folder)
    for was, line in zip(*(own["places.csv"].splitlines() for own in (before, now)), strict=True):
        assert line.split(b",")[:6] == was.split(b",")[:6]
    old, new = (json.loads(own["places.geojson"])["features"] for own in (before, now))
    assert_holds(new, old)
    moved = before["a.json"].replace(b"/tmp/release", bytes(stored))
    assert_holds(json.loads(now["a.json"]), json.loads(moved) | {"caution": CAUTION})
    [corrected] = read_corpus(folder, include="a.eaf", audio_dir=stored / "audio")
    assert (corrected.text, corrected.speaker, corrected.end) == ("één twee", "anna", 2.5)


def test_transcribing_anew_gives_the_same_words_and_places(stored):
    espnet_geo.transcribe(stored / "audio", stored / "model", stored / "now")
    folders = stored / "transcripts", stored / "now"
    was, now = (contents(folder)["a.srt"].replace(b"[?]", b"").split() for folder in folders)
    assert now == was
    old, new = ([*csv.reader((f / "places.csv").read_text().splitlines())][1:] for f in folders)
    for was, now in zip(old, new, strict=True):
        assert now[:2] + now[5:7] == was[:2] + was[5:7]
        assert list(map(float, now[2:5])) == pytest.approx(list(map(float, was[2:5])), abs=0.011)
