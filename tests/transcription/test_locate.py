import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile

import espnet_geo
from benchmarks.corpus_forms import write_rows
from espnet_geo.audio import vad
from espnet_geo.audio.waveform import InMemory
from espnet_geo.bundle import Bundle
from espnet_geo.corpus.findings import UNTRANSCRIBED
from espnet_geo.corpus.importing import import_corpus
from espnet_geo.corpus.options import CorpusOptions
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.errors import InputError
from espnet_geo.geo import gazetteer
from espnet_geo.geo.places import Place
from espnet_geo.nn.heads import HeadChoice
from tests.audio.media import hiss
from tests.helpers import geo, noise, random_adapters, refusal
from tests.transcription.spoken import SENTENCES, spoken_words


@pytest.fixture
def model(finished):
    return finished / "exp/demo/model"


@pytest.fixture
def three(record, tmp_path):
    record("in/dialect.wav", (0, 0.3, 1))
    soundfile.write(tmp_path / "in/hiss.wav", hiss(0.05), 16000)
    muffled = np.convolve(spoken_words(SENTENCES[:3], 0.3, ["en-us+f5"])[0], np.hanning(24) / 12)
    soundfile.write(tmp_path / "in/english.wav", muffled, 16000)
    return tmp_path / "in"


def rows_in(out):
    rows = csv.DictReader((out / "places.csv").read_text("utf-8-sig").splitlines())
    return {row["recording"]: row for row in rows}


def test_locate_places_what_it_knows_and_decodes_nothing(model, three, tmp_path, monkeypatch):
    monkeypatch.delattr(Recognizer, "decode")
    geo("locate", three, "--model", model, "--output_dir", out := tmp_path / "out")
    assert sorted(path.name for path in out.glob("[!.]*")) == [
        "index.html",
        "places.csv",
        "places.geojson",
    ]
    known, *others = rows_in(out).values()
    assert known["near"] == gazetteer.near(Place(float(known["lat"]), float(known["lon"])))
    assert (known["status"], float(known["radius_km"]) > 0) == ("ok", True)
    for row in others:
        assert [row[name] for name in ("status", "lat", "lon", "radius_km", "near")] == [
            "unfamiliar",
            *[""] * 4,
        ]
    features = json.loads((out / "places.geojson").read_text())["features"]
    assert [bool(feature["geometry"]) for feature in features] == [True, False, False]
    assert "GeoNames (CC BY 4.0)" in (out / "index.html").read_text()


def test_runs_add_up_and_transcripts_are_safe_from_locate(model, three, tmp_path):
    flags = ["--model", model, "--output_dir", out := tmp_path / "out"]
    for name in ("hiss", "english", "dialect"):
        geo("locate", three / f"{name}.wav", *flags)
        (three / "hiss.wav").unlink(missing_ok=True)
    assert [*(located := rows_in(out))] == ["dialect", "english"]
    geo("transcribe", three, *flags)
    assert rows_in(out) == located
    assert "holds transcripts" in refusal("locate", three, *flags)


def test_unfamiliar_speech_is_decoded_with_the_best_system_that_needs_no_place(
    model, speech, tmp_path
):
    bundle, audios = Bundle.load(model), [speech[0], noise(2.5), speech[1]]
    for plain in (None, random_adapters(bundle.backbone, "lora")):
        replace(bundle, plain_adapters=plain).save(tmp_path)
        first, strange, last = espnet_geo.load(tmp_path).transcribe_all(audios, 16000)
        assert (strange.status, strange.place) == ("unfamiliar", None)
        alone = Recognizer(Bundle(bundle.backbone, plain, search=bundle.search))
        expected = [alone.transcribe(audios[1], 16000)]
        expected += [
            Recognizer(bundle).transcribe(x, 16000, r.place)
            for x, r in ((audios[0], first), (audios[2], last))
        ]
        scores = [own.hypotheses[0].score for own in (strange, first, last)]
        assert scores == pytest.approx([own.hypotheses[0].score for own in expected], abs=1e-3)


def test_python_locates_an_utterance_a_list_or_a_long_recording(model, speech, record):
    recognizer = espnet_geo.load(model)
    one, two = recognizer.locate(speech[0], 16000), recognizer.locate(speech[:2], 16000)
    assert (one.status, one.seconds, two.seconds, two.near[-2:]) == (
        "ok",
        2.5,
        5,
        gazetteer.near(two.place)[-2:],
    )
    assert recognizer.locate(speech[0] / 20, 16000).place == pytest.approx(one.place, abs=1e-3)
    assert 60 <= recognizer.locate(record(parts=(0, 0.5, 1, 0.5) * 40)).seconds < 75
    for samples in (hiss(0.05, 5), hiss(0.05, 200), np.zeros(16000, "f"), np.zeros(10, "f")):
        found = recognizer.locate(samples, 16000)
        assert (found.status, found.place, found.radius_km, found.near) == (
            "unfamiliar",
            None,
            None,
            None,
        )


def test_a_head_that_failed_steers_the_adapters_and_reports_nothing(bundle, tmp_path):
    usual = Recognizer(bundle).transcribe(noise(2), 16000)
    replace(bundle, head_choice=HeadChoice(None, [*bundle.heads], reason="Why.")).save(tmp_path)
    result = (recognizer := espnet_geo.load(tmp_path)).transcribe(noise(2), 16000)
    assert (result.text, result.place, result.status) == (
        usual.text,
        None,
        "unreliable",
    )
    with pytest.raises(InputError, match=r"reports no places\. Why"):
        recognizer.locate(noise(2), 16000)


@pytest.mark.parametrize("head", ["crh", "early", "distribution"])
@pytest.mark.parametrize("has_adapters", [False, True])
def test_any_one_head_is_enough_to_pool_by_speaker(bundle, head, has_adapters):
    own = replace(
        bundle, heads={head: bundle.heads[head]}, adapters=bundle.adapters if has_adapters else None
    )
    speech, recognizer = [noise(2), noise(3, 1)], Recognizer(own)
    first, second = recognizer.transcribe_all(speech, 16000, speakers=["an", "an"])
    assert first.place == second.place != recognizer.transcribe(speech[0], 16000).place
    assert recognizer.locate(speech, 16000).place


def test_a_model_with_no_head_says_how_to_get_one(finished, record, tmp_path):
    flags = ["--model", finished / "exp/demo/finetuned", "--output_dir", tmp_path / "out"]
    assert "has no head; train one" in refusal("locate", record(), *flags)


def test_a_long_recording_is_sampled_unless_its_speech_is_sparse(speech):
    talk = np.resize(np.concatenate(speech), 600 * 16000)
    [spans] = vad.sample_speech([InMemory(talk, 16000)], (0, 600), 15)
    assert 200 < sum(end - start for start, end in spans) <= 288
    assert (spans[0][0] < 30, spans[-1][1] > 570) == (True, True)
    talk[5 * 16000 :] = 0
    assert vad.sample_speech([InMemory(talk, 16000)], (0, 600), 15)[0][0][0] < 1


def test_recordings_with_no_transcript_or_only_a_draft_count_if_they_have_a_place(
    transcribe, record, tmp_path
):
    for name in "abcd":
        record(f"in/{name}.wav", (ord(name) - 97,))
    transcribe([tmp_path / "in/a.wav", tmp_path / "in/b.wav"], tmp_path / "in/out", format="eaf")
    eaf = tmp_path / "in/out/a.eaf"
    eaf.write_text(eaf.read_text().replace("</ANNOTATION_VALUE>", " ja</ANNOTATION_VALUE>", 1))
    write_rows(
        tmp_path / "in/speakers.csv",
        [["recording", "lat", "lon"], *([n, 51, ord(n) - 94] for n in "abc")],
    )
    corpus = import_corpus(tmp_path / "in", tmp_path / "converted", CorpusOptions())
    assert [turn.place for turn in corpus.utterances] == [(51, 3)]
    assert [(turn.speaker, turn.place) for turn in corpus.untranscribed] == [
        ("b", (51, 4)),
        ("c", (51, 5)),
    ]
    assert [own.reason for own in corpus.dropped if own.where.endswith(".wav")] == [UNTRANSCRIBED]
