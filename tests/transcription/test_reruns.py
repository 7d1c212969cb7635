"""An output folder over time: other cards, deleted files, other settings."""

import copy
import json
import os
import pickle
import shutil
from random import Random

import numpy as np
import pytest
import soundfile

import espnet_geo
from espnet_geo.bundle import Bundle
from espnet_geo.errors import InputError
from espnet_geo.files import read_json
from espnet_geo.nn.cpu_features import cpu_has
from espnet_geo.transcription import folder as folder_module
from espnet_geo.transcription import names as names_module
from espnet_geo.transcription.transcriber import Transcriber
from tests.helpers import geo, random_backbone, refusal, write_tables
from tests.transcription.test_corrections import edit_eaf, edit_textgrid, prepared
from tests.transcription.test_cutting import RTTM, spans, write_eaf

FIRST, SECOND = (0, 1.5, 1, 1.5, 2), (3, 1.5, 4, 1.5, 5)


def placed(out):
    features = json.loads((out / "places.geojson").read_text())["features"]
    return [(f["properties"]["recording"], f["properties"]["speaker"]) for f in features]


def visible(out):
    files = (path for path in out.rglob("*") if path.is_file() and ".espnet_geo" not in path.parts)
    return {str(path.relative_to(out)): path.read_bytes() for path in files}


@pytest.mark.parametrize("is_unplugged", [False, True])
def test_another_cards_recording_of_that_name_and_size_is_kept_too(
    record, transcribe, tmp_path, is_unplugged
):
    transcribe(first := record("card0/ZOOM0001.wav", FIRST))
    before, size = visible(tmp_path / "out"), first.stat().st_size
    if is_unplugged:
        shutil.rmtree(first.parent)
    second = record("card1/ZOOM0001.wav", SECOND)
    assert second.stat().st_size == size
    transcribe(second)
    assert visible(tmp_path / "out")["ZOOM0001.json"] == before["ZOOM0001.json"]
    assert placed(tmp_path / "out") == [("ZOOM0001", ""), ("card1/ZOOM0001", "")]


def test_another_recording_at_the_same_path_size_and_date(record, transcribe, tmp_path):
    """Its text is new, the earlier files are kept, and no correction is paired with it."""
    os.utime(record(parts=FIRST), (0, 0))
    [first], out = transcribe().interviews, tmp_path / "out"
    edit_eaf(out / "int1.eaf", {0: "een"})
    before = visible(out)
    os.utime(record(parts=SECOND), (0, 0))
    assert transcribe().interviews[0].text != first.text
    [kept] = out.glob(".espnet_geo/replaced/*/int1.json")
    assert kept.read_bytes() == before["int1.json"]
    assert "another recording" in refusal("prepare", out, "--output_dir", tmp_path / "p")


def test_a_recording_named_like_a_later_draft_shares_no_file(record, transcribe, tmp_path):
    record("in/a.wav"), record("in/a.asr.wav", SECOND)
    assert [interview.name for interview in transcribe().interviews] == ["a.asr.wav", "a"]


@pytest.mark.parametrize("change", ["moved", "touched", "renamed", "renamed with its outputs"])
def test_the_same_recording_is_not_decoded_or_listed_twice(
    record, transcribe, tmp_path, monkeypatch, change
):
    audio, out = record("in/Maes.wav"), tmp_path / "out"
    transcribe()
    monkeypatch.delattr(Transcriber, "decode")
    name = "Maes" if change in ("moved", "touched") else "p01"
    if change == "touched":
        os.utime(audio, (0, 0))
    else:
        (tmp_path / "archive").mkdir()
        audio = audio.rename(tmp_path / f"archive/{name}.wav")
    if change == "renamed with its outputs":
        for path in out.glob("Maes.*"):
            path.rename(path.with_stem(name))
    assert not transcribe(audio).failures
    assert placed(out) == [(name, "")]
    assert {path.split(".")[0] for path in visible(out)} == {name, "places", "index"}


def test_a_renamed_recordings_corrections_still_count(record, transcribe, tmp_path):
    audio = record()
    transcribe()
    edit_textgrid(tmp_path / "out/int1.TextGrid", {0: "een"})
    audio.rename(audio.with_stem("p01"))
    assert [i.name for i in transcribe().interviews + transcribe().interviews] == ["p01", "p01"]
    assert prepared(tmp_path / "out")[0] == ["een"]


def test_a_deleted_recording_leaves_no_place_and_no_text(record, transcribe, tmp_path):
    record("in/Maes.wav"), record("in/other.wav", SECOND)
    gone, _ = transcribe().interviews
    for path in (gone.audio, *(tmp_path / "out").glob("Maes.*")):
        path.unlink()
    transcribe()
    assert placed(tmp_path / "out") == [("other", "")]
    everything = b"".join(p.read_bytes() for p in (tmp_path / "out").rglob("*.*") if p.is_file())
    assert str(gone.places[0].lat).encode() not in everything
    assert b"Maes" not in (tmp_path / "out/index.html").read_bytes()


def test_an_interviewers_place_leaves_every_file(record, transcribe, tmp_path):
    record().with_suffix(".rttm").write_text(RTTM)
    [interview], out = transcribe().interviews, tmp_path / "out"
    (out / "places.csv").write_text("mine")
    transcribe(pool="recording")
    (out / "places.csv").unlink()
    transcribe()
    transcribe(interviewers="Bert", format="eaf")
    assert placed(out) == [("int1", "Anna")]
    everything = b"".join(path.read_bytes() for path in out.rglob("*.*") if path.is_file())
    assert str(interview.places[1].lat).encode() not in everything
    assert "places.asr.csv" not in visible(out)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"interviewers": "Bret"}, "--interviewers 'Bret' matches nothing .did you mean 'Bert'"),
        ({"interviewers": ["Bert", "Ana"]}, "did you mean 'Anna'"),
        ({"interviewers": "x*"}, "matches nothing"),
        ({"interviewers": "channel 2", "channels": True}, "did you mean 'channel 1'"),
        ({"interviewers": "Bert", "ignore_turns": True}, "matches nothing"),
        ({"tiers": ["tx@Anna", "tx@Bret"]}, "--tiers 'tx@Bret' .*did you mean 'tx@Bert'"),
        ({"interviewer": "Bert"}, "did you mean 'interviewers'"),
        ({"format": "textgrd"}, "did you mean 'textgrid'"),
        ({"beam": 2, "head": "crh"}, "did you mean 'beam_size'"),
    ],
)
def test_a_name_that_matches_nothing_is_refused(record, transcribe, tmp_path, options, message):
    write_eaf(record().with_suffix(".eaf"))
    with pytest.raises(InputError, match=message):
        transcribe(**options)
    assert not list(tmp_path.glob("out/*.*[!o]"))


def test_a_misspelt_flag_is_refused_with_the_nearest(capsys):
    with pytest.raises(SystemExit):
        geo("transcribe", "a.wav", "--model", "m", "--output_dir", "o", "--interviewer", "B")
    assert "did you mean '--interviewers'" in capsys.readouterr().err


def test_a_damaged_annotation_fails_the_recording_that_it_links(record, transcribe):
    eaf = write_eaf(record().with_name("X-ELAN.eaf"))
    eaf.write_bytes(eaf.read_bytes()[:-200])
    [reason] = transcribe().failures.values()
    assert "X-ELAN.eaf" in reason


def test_outputs_are_never_inputs(record, transcribe, finished, tmp_path):
    inside = record().parent
    first = transcribe(output_dir=inside / "out").interviews
    edit_eaf(inside / "out/int1.eaf", {0: "een"})
    shutil.copytree(finished / "data/demo", inside / "data/demo")
    geo("prepare", inside / "out", "--output_dir", inside / "prepared")
    for output in (
        inside / "out",
        inside / "out",
        inside / "again",
        inside,
        inside,
        inside / "a/b",
    ):
        batch = transcribe(output_dir=output)
        assert (batch.failures, [spans(i) for i in batch.interviews]) == ({}, [spans(first[0])])


@pytest.mark.parametrize("muted", [30, 70])
def test_muted_turns_do_not_fail_the_real_one(record, transcribe, muted):
    audio = record(parts=(3.0 * muted, 0))
    lines = (
        f"SPEAKER int1 1 {3 * n} 2.5 <NA> <NA> {'AB'[n % 2]} <NA> <NA>\n" for n in range(muted + 1)
    )
    audio.with_suffix(".rttm").write_text("".join(lines))
    [interview] = transcribe().interviews
    assert [bool(segment.text) for segment in interview.segments] == [False] * muted + [True]
    assert [place.speaker for place in interview.places] == ["A"]


@pytest.mark.parametrize("damage", ["", "{", "[]", "\0\0\0"])
@pytest.mark.parametrize("state", ["progress/*", "names.json", "written/*"])
def test_a_damaged_state_file_is_made_again(record, transcribe, tmp_path, state, damage):
    record(), record("in/int2.wav", SECOND)
    transcribe()
    before = visible(tmp_path / "out")
    for path in (tmp_path / "out/.espnet_geo").glob(state):
        path.write_text(damage)
    assert not transcribe(tmp_path / "in/int1.wav").failures
    assert not transcribe().failures
    assert visible(tmp_path / "out") == before


def test_a_recording_with_no_speech_is_named_at_the_end(record, finished, tmp_path, capsys):
    record("in/a.wav", (3.0,)), record("in/b.wav")
    model = finished / "exp/demo/model"
    geo("transcribe", tmp_path / "in", "--model", model, "--output_dir", tmp_path / "out")
    assert capsys.readouterr().err.endswith(f"No speech was found in {tmp_path}/in/a.wav\n")


@pytest.mark.parametrize("gain", [20, -1, 0.003])
def test_the_level_changes_no_word_time_or_place(record, transcribe, tmp_path, gain):
    samples = soundfile.read(record())[0]
    soundfile.write(tmp_path / "in/int2.wav", np.outer(samples, [gain, -gain]), 16000, "FLOAT")
    one, other = transcribe().interviews
    assert (other.text, spans(other)) == (one.text, spans(one))
    assert other.places[0].lat == pytest.approx(one.places[0].lat, abs=1e-3)


def test_an_edited_backbone_is_not_taken_for_the_same_model(record, bundle, tmp_path):
    bundle.backbone.save(model := tmp_path / "plain")
    [before] = espnet_geo.transcribe(record(), model, tmp_path / "out").interviews
    config = model / "config.yaml"
    config.write_text(config.read_text().replace("hop_length: 160", "hop_length: 100"))
    [after] = espnet_geo.transcribe(tmp_path / "in", model, tmp_path / "out").interviews
    assert after.text != before.text


def test_the_models_flags_are_keywords_too(record, finished, recognizer, tmp_path):
    for number, model in enumerate([finished / "exp/demo/model", recognizer]):
        loading = {} if number else {"dtype": "float32", "ngpu": 0}
        options = {"head": "crh", "greedy": True, **loading}
        [own] = espnet_geo.transcribe(record(), model, tmp_path / str(number), **options).interviews
        assert (own.places[0].radius_km, own.made_with["greedy"]) == (None, True)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_a_recogniser_can_be_copied_and_pickled(finished, speech, dtype):
    recognizer = espnet_geo.load(finished / "exp/demo/model", dtype=dtype)
    expected = recognizer.transcribe(speech[0], 16000)
    for twin in (copy.deepcopy(recognizer), pickle.loads(pickle.dumps(recognizer))):
        assert twin.transcribe(speech[0], 16000) == expected


def test_what_is_written_grows_in_step_with_the_files(transcribe, tmp_path, monkeypatch):
    written = []
    for module in (folder_module, names_module):
        write = module.write_text
        monkeypatch.setattr(
            module, "write_text", lambda p, t, w=write: written.append(len(t)) or w(p, t)
        )
    totals = []
    for count in (20, 200):
        (folder := tmp_path / f"{count:03d}").mkdir()
        for number in range(count):
            soundfile.write(folder / f"{number:03d}.wav", np.zeros(800), 16000)
        written.clear()
        transcribe(folder, folder / "out", format="srt")
        totals.append(sum(written))
    assert totals[1] <= 10.5 * totals[0]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_any_sequence_of_changes_ends_as_a_clean_run(record, transcribe, tmp_path, seed):
    rng, out, options = Random(seed), tmp_path / "out", {}

    def new(name):
        audio = record(f"in/{name}.wav", (rng.randrange(24), 1.5, rng.randrange(24), 1.5, 2))
        audio.with_suffix(".rttm").write_text(RTTM)

    new("a"), new("b")
    for step in range(12):
        audio = rng.choice(sorted(tmp_path.glob("in/*.wav")))
        match rng.choice(["replace", "add", "rename", "delete", "turns", "setting", "lose"]):
            case "replace":
                new(audio.stem)
            case "add":
                new(f"n{step}")
            case "rename":
                for path in tmp_path.glob(f"in/{audio.stem}.*"):
                    path.rename(path.with_stem(f"r{step}"))
                transcribe(**options)
            case "delete":
                new(f"d{step}")
                for path in tmp_path.glob(f"*/{audio.stem}.*"):
                    path.unlink()
            case "turns":
                audio.with_suffix(".rttm").write_text(RTTM.replace(" 4 ", f" 4.{step} "))
            case "setting":
                choices = {"interviewers": [None, "Bert"], "pool": ["speaker", "recording"]}
                options = {name: rng.choice(values) for name, values in choices.items()}
            case "lose":
                for path in sorted(out.glob("[a-hn-r]*.*"))[:2]:
                    path.unlink()
        some = rng.choice([tmp_path / "in", rng.choice(sorted(tmp_path.glob("in/*.wav")))])
        transcribe(some, format=rng.sample(["eaf", "srt", "json"], 2), **options)
    transcribe(**options)
    transcribe(output_dir=tmp_path / "new", **options)
    assert visible(out) == visible(tmp_path / "new")


def test_auto_keeps_a_transcript_of_any_precision(record, finished, tmp_path, monkeypatch):
    arguments = record("a.wav", FIRST), finished / "exp/demo/model", tmp_path / "out"
    espnet_geo.transcribe(*arguments, dtype="bfloat16")
    with monkeypatch.context() as patch:
        patch.setattr(Transcriber, "decode", None)
        for dtype in ("auto", "bfloat16"):
            assert not espnet_geo.transcribe(*arguments, dtype=dtype).failures
    [redone] = espnet_geo.transcribe(*arguments, dtype="float32").interviews
    assert redone.made_with["precision"] == "float32"


@pytest.mark.skipif(not cpu_has("avx2"), reason="int8 needs AVX2")
def test_whole_recordings_default_to_the_fastest_precision_and_decode_stays_exact(record, tmp_path):
    Bundle(random_backbone(output_size=256), search={"greedy": True}).save(model := tmp_path / "m")
    audio, flags = record("a.wav", FIRST), ["--model", model, "--output_dir"]
    [called] = espnet_geo.transcribe(audio, model, tmp_path / "call", num_speakers=1).interviews
    geo("transcribe", audio, *flags, tmp_path / "command", "--num_speakers", 1)
    commanded = read_json(tmp_path / "command/a.json")["made_with"]
    assert called.made_with["precision"] == commanded["precision"] == "int8"
    data = write_tables(tmp_path / "data", wav_scp=f"a {audio}\n")
    geo("decode", "--data_dir", data, *flags, tmp_path / "decoded")
    assert "float32" in next((tmp_path / "decoded").rglob("provenance.json")).read_text()
