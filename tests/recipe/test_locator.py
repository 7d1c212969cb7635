"""Corpora with places and no text, or text for only some of the speech."""

import numpy as np
import pytest
import soundfile

import espnet_geo
from benchmarks.corpus_forms import write_rows
from espnet_geo.corpus.importing import import_corpus
from espnet_geo.corpus.options import CorpusOptions
from espnet_geo.corpus.speech import waveforms
from espnet_geo.errors import InputError
from espnet_geo.files import read_json
from espnet_geo.formats import kaldi
from espnet_geo.formats.utterance import Utterance
from espnet_geo.grouping import group_by
from espnet_geo.recipe.excerpts import excerpts
from tests.helpers import TINY, geo, read_corpus, refusal, write_audio, write_tables
from tests.transcription.spoken import SENTENCES, spoken_words


@pytest.fixture(scope="module")
def turns(finished):
    return kaldi.read_directory(finished / "data/demo/all")


def run(corpus, finished, *flags, main=geo):
    common = ["--backbone", finished / "exp/demo/finetuned", "--work_dir", corpus.parent]
    return main("run", "--corpus", corpus, *common, *flags) or corpus.parent / "exp/demo"


def test_a_folder_of_recordings_with_places_trains_a_locator(finished, turns, tmp_path, capsys):
    (folder := tmp_path / "archive").mkdir()
    rows = [["recording", "lat", "lon"]]
    for name, own in group_by(turns, lambda turn: turn.speaker).items():
        speech = np.concatenate([samples for _, samples in waveforms(own, 16000)])
        is_first = len(rows) == 1  # longer than any utterance may be
        soundfile.write(folder / f"{name}.flac", np.tile(speech, 40 if is_first else 1), 16000)
        rows.append([name, *own[0].place])
    write_rows(folder / "speakers.csv", rows)
    exp = run(folder, finished)
    assert "The ridge head places speakers" in (exp / "RESULTS.md").read_text()
    assert not (exp / "lora").exists()
    test = kaldi.read_directory(tmp_path / "data/demo/test")[0]
    recognizer = espnet_geo.load(exp / "model")
    assert test.place not in recognizer.bundle.training_places
    assert recognizer.locate(test.audio).status == recognizer.transcribe(test.audio).status == "ok"
    capsys.readouterr()
    run(folder, finished)
    assert "done in" not in capsys.readouterr().err


@pytest.mark.parametrize(("count", "message"), [(6, "too few places"), (14, "surely beats")])
def test_a_locator_that_cannot_be_trusted_says_why(finished, turns, tmp_path, count, message):
    rows = [["audio", "lat", "lon"]]
    for number in range(count):  # the same speech everywhere
        soundfile.write(tmp_path / f"{number}.wav", next(waveforms(turns[:1], 16000))[1], 16000)
        rows.append([f"{number}.wav", 51 + number % 3 / 5, 3 + number / 10])
    corpus = write_rows(tmp_path / "m.csv", rows)
    if count < 9:
        assert message in run(corpus, finished, main=refusal)
        return
    model = run(corpus, finished) / "model"
    flags = [tmp_path / "0.wav", "--model", model, "--output_dir", tmp_path / "out"]
    assert message in refusal("locate", *flags)
    geo("transcribe", *flags)
    assert read_json(tmp_path / "out/0.json")["places"] == []


@pytest.mark.slow
def test_untranscribed_speech_trains_the_heads_and_leaks_nothing(finished, turns, tmp_path):
    speakers = sorted({turn.speaker for turn in turns})
    rows = [["audio", "text", "speaker", "lat", "lon", "start", "end"]]
    for number, t in enumerate(turns):
        text = t.text if t.speaker in speakers[::2] and number % 2 else ""
        rows.append([t.audio, text, t.speaker, *t.place, t.start, t.end])
    config = tmp_path / "c.yaml"
    config.write_text(
        f"extends: {TINY}\nfinetuning: {{max_epoch: 0}}\nhead: {{max_epoch: 6, min_seconds: 2}}\n"
        "adapter_training: {max_epoch: 1}"
    )
    exp = run(write_rows(tmp_path / "m.csv", rows), finished, "--config", config, "--stop_stage", 8)
    train, dev, test, extra = (
        kaldi.places_in(tmp_path / "data/demo" / name)
        for name in ("train", "dev", "test", "untranscribed")
    )
    assert (len(extra - train), extra & (dev | test)) == (len(speakers) // 2, set())
    cached = {tuple(row[2]) for row in read_json(exp / "encoder_cache/train.json")["speakers"]}
    assert cached == train | extra
    assert {*map(tuple, read_json(exp / "ridge/held_out.json")["places"])} == train | dev | extra


def test_an_interview_gives_the_speech_of_its_main_voice(tmp_path):
    voices = ("en-us+f3", "en-us", "en-us", "en-us")
    samples, spans = spoken_words(SENTENCES * 2, voices=voices)
    soundfile.write(tmp_path / "a.wav", samples, 16000)
    found = excerpts([Utterance("a", "a", tmp_path / "a.wav", 0, len(samples) / 16000)], 30, 1)
    middles = [(start + end) / 2 for start, end in spans]
    assert [any(t.start < middle < t.end for t in found) for middle in middles] == [0, 1, 1, 1] * 4


def imported(source, tmp_path):
    return import_corpus(source, tmp_path / "converted", CorpusOptions())


def test_rows_with_no_text_are_kept_if_sound_and_survive_prepare(tmp_path):
    for name in "abc":
        write_audio(tmp_path / f"{name}.wav")
    rows = ["a.wav,ja,an,51,3", "b.wav,,bert,51,4", "c.wav,,carl,,", "lost.wav,,dirk,51,5"]
    (tmp_path / "m.csv").write_text("\n".join(["audio,text,speaker,lat,lon", *rows]))
    corpus = imported(tmp_path / "m.csv", tmp_path)
    assert [(t.speaker, t.place) for t in corpus.untranscribed] == [("bert", (51, 4))]
    assert [dropped.where[-1] for dropped in corpus.dropped] == ["4", "5"]
    geo("prepare", tmp_path / "m.csv", "--output_dir", tmp_path / "d")
    assert (tmp_path / "d/text").read_text() == "an-000001 ja\n"
    assert imported(tmp_path / "d", tmp_path).untranscribed == corpus.untranscribed


def test_a_kaldi_directory_with_places_needs_no_text(tmp_path):
    tables = {"wav_scp": f"a {write_audio(tmp_path / 'a.wav')}", "utt2spk": "a an"}
    with pytest.raises(InputError, match="text"):
        read_corpus(write_tables(tmp_path / "d", **tables))
    [turn] = read_corpus(write_tables(tmp_path / "d", utt2coords="a 51 3"))
    assert (turn.text, turn.place) == ("", (51, 3))


@pytest.mark.parametrize("column", ["orthography,ja", "gezegd,dat is heel lang geleden"])
def test_text_under_an_unknown_heading_is_not_passed_over(tmp_path, column):
    heading, cell = column.split(",")
    write_audio(tmp_path / "a.wav")
    (tmp_path / "m.csv").write_text(f"audio,speaker,lat,lon,{heading}\na.wav,an,51,3,{cell}")
    with pytest.raises(InputError, match=f"'{heading}' may hold the words"):
        read_corpus(tmp_path / "m.csv")
