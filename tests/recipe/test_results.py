"""RESULTS.md against the files that it rests on, outside systems, and `compare`."""

import csv
import json
import re
import shutil
from statistics import fmean

import numpy as np
import pytest
import torch
from geopy.distance import great_circle

import espnet_geo
from espnet_geo.bundle import Bundle
from espnet_geo.corpus.demo.lexicon import LEXICON
from espnet_geo.corpus.speech import waveforms
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.formats import kaldi
from espnet_geo.geo.places import Place
from espnet_geo.recipe.studies.atlas import Atlas
from espnet_geo.recipe.studies.words import WordChange, suffering_sounds, without_component
from tests.helpers import PAPERS_SYSTEMS, TINY, as_published, edit_distance, geo, refusal


def table(work, name, run="demo"):
    with (work / f"exp/{run}/results/{name}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def wer(utterances, hypotheses, units=str.split):
    errors = sum(edit_distance(units(u.text), units(hypotheses[u.id])) for u in utterances)
    return 100 * errors / sum(len(units(u.text)) for u in utterances)


@pytest.fixture
def test_set(finished):
    return kaldi.read_directory(finished / "data/demo/test")


def test_the_tables_hold_the_scores_of_the_written_hypotheses(finished, test_set):
    summary = {row["System"]: row for row in table(finished, "summary")}
    seen, words, *rows = table(finished, "wer_by_region")
    regions = {name: [u for u in test_set if u.region == name] for name in list(seen)[1:]}
    assert list(seen.values())[1:] == ["yes"] * 5 + ["no"] * 4
    assert sum(map(int, list(words.values())[1:])) == sum(len(u.text.split()) for u in test_set)
    for (name, system), row in zip(PAPERS_SYSTEMS.items(), rows, strict=True):
        heard = kaldi.read_texts(finished / f"exp/demo/decode/{name}/1best_recog/text")
        by_region = [wer(said, heard) for said in regions.values()]
        assert [float(row[region]) for region in regions] == pytest.approx(by_region, abs=0.006)
        expected = wer(test_set, heard), fmean(by_region), wer(test_set, heard, list)
        shown = (summary[system.title][c] for c in ("WER, pooled", "WER, mean of regions", "CER"))
        assert list(map(float, shown)) == pytest.approx(expected, abs=0.006)


def test_the_page_says_what_the_speech_is_and_every_figure_exists(finished):
    page = (finished / "exp/demo/RESULTS.md").read_text()
    assert "says nothing about GCND" in page
    assert "Not run" not in page
    linked = {finished / "exp/demo" / name for name in re.findall(r"\]\((.*)\)", page)}
    assert linked == set((finished / "exp/demo/results").glob("*.png"))
    assert len(linked) == 9


def test_location_by_duration_is_that_of_the_cut_audio(finished, test_set):
    rows = [row for row in table(finished, "location") if row["Head"] == "CRH"]
    speakers = len({u.speaker for u in test_set})
    assert [(r["Seconds"], int(r["Stretches"])) for r in rows] == [
        ("2", 2 * speakers),
        ("5", speakers),
    ]
    recognizer, errors = Recognizer(as_published(finished / "exp/demo/model")), []
    speech = list(waveforms(test_set, 16000))
    for (turn, first), (_, second) in zip(speech[::2], speech[1::2], strict=True):
        pieces = [first[:32000], first[32000:], second[:24000]]
        results = recognizer.transcribe_all(pieces, 16000, speakers=[1, 2, 2])
        errors += [great_circle(result.place, turn.place).km for result in results[:2]]
    assert float(rows[0]["All"]) == pytest.approx(fmean(errors), abs=0.02)


def test_the_sweep_is_scored_at_the_moved_places_and_an_unreachable_radius_is_told(
    finished, test_set
):
    reached, unreachable = table(finished, "perturbation")
    assert (reached["Mean km"], unreachable["All, pooled"]) == ("15.0", "")
    assert "500 km is unreachable" in (finished / "exp/demo/RESULTS.md").read_text()
    study = finished / "exp/demo/studies/perturbation"
    moved, texts = kaldi.Table(study / "coords.15"), kaldi.read_texts(study / "text.15")
    recognizer = Recognizer(Bundle.load(finished / "exp/demo/model"))
    for utterance, samples in waveforms(test_set[:4], 16000):
        place = kaldi.place_in(moved, utterance.id)
        assert recognizer.transcribe(samples, 16000, place).text == texts[utterance.id]
    true = kaldi.read_texts(finished / "exp/demo/decode/gloria_oracle/1best_recog/text")
    change = wer(test_set, texts) - wer(test_set, true)
    assert float(reached["All, pooled"]) == pytest.approx(change, abs=0.006)


def test_switching_a_component_off_takes_its_share_out_of_the_gates(finished):
    atlas = Atlas.load(finished / "exp/demo/studies/atlas/atlas.npz")
    without = without_component(lambda: espnet_geo.load(finished / "exp/demo/model"), atlas, 1)
    gates = torch.cat(without.gates([Place(*pair) for pair in atlas.places.tolist()]), dim=1)
    expected = np.maximum(0, atlas.gates - np.outer(atlas.weights[:, 1], atlas.components[1]))
    np.testing.assert_allclose(gates, expected, atol=1e-5)


def test_the_blind_test_finds_a_planted_sound_and_nothing_in_noise():
    rng = np.random.default_rng(0)
    words = {word: WordChange(10, int(rng.integers(-2, 3))) for word in LEXICON}
    assert suffering_sounds(words) == []
    for word in (word for word in words if LEXICON[word].vowel == "ij"):
        words[word].more_errors += 4
    assert suffering_sounds(words) == [("vowel", "ij")]


def test_an_outside_system_joins_under_the_same_normaliser_and_stays(work, test_set, tmp_path):
    hyp, flags = tmp_path / "whisper.txt", ["run", "--config", TINY, "--work_dir", work]
    hyp.write_text("".join(f"{u.id} {u.text.capitalize()}.\n" for u in test_set[1:]))
    assert f"lacks {test_set[0].id}" in refusal(*flags, "--hyp", f"whisper={hyp}")
    assert "a name of its own" in refusal(*flags, "--hyp", f"lora={hyp}")
    hyp.write_text(f"{hyp.read_text()}{test_set[0].id} {test_set[0].text}, uh\n")
    geo(*flags, "--hyp", f"whisper={hyp}")
    geo(*flags)
    row = table(work, "error_kinds")[-1]
    assert [row[name] for name in ("System", "Substituted", "Inserted")] == [
        "whisper (outside)",
        "0",
        "1",
    ]
    assert "* -> uh" in (work / "exp/demo/results/errors/whisper.txt").read_text()


@pytest.mark.slow
def test_compare_sets_seeds_side_by_side_and_refuses_another_test_set(finished, tmp_path, capsys):
    flags = ["run", "--config", TINY, "--work_dir", tmp_path, "--stop_stage", 10, "--name", "other"]
    geo(*flags, "--seed", 1, "--backbone", finished / "exp/demo/backbone")
    runs = finished / "exp/demo", tmp_path / "exp/other"
    geo("compare", *runs, "--output_dir", tmp_path / "exp/both/results")
    assert re.search(r"gloria\.seed +\| +0 +\| +1 ", capsys.readouterr().out)
    rows = table(tmp_path, "comparison_wer", "both")
    assert [r["demo"] for r in rows] == [r["WER, pooled"] for r in table(finished, "summary")]
    assert [r["other"] for r in rows] == [
        r["WER, pooled"] for r in table(tmp_path, "summary", "other")
    ]

    shutil.copytree(runs[1], tmp_path / "exp/same")
    text = tmp_path / "data/other/test/text"
    text.write_text(text.read_text().replace(" ", " q", 1))
    geo(*flags, "--stage", 10, "--seed", 1, "--backbone", finished / "exp/demo/backbone")
    assert "different test sets" in refusal("compare", tmp_path / "exp/same", runs[1])


def test_a_boundary_that_holds_no_place_is_refused_before_training(tmp_path):
    swapped = {"type": "Polygon", "coordinates": [[[50, 2], [52, 2], [52, 6], [50, 6]]]}
    (tmp_path / "b.json").write_text(json.dumps(swapped))
    flags = ["run", "--config", TINY, "--work_dir", tmp_path, "--boundary", tmp_path / "b.json"]
    assert "longitude first" in refusal(*flags)
