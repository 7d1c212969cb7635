import csv
from random import Random

import pympi
import pytest
import soundfile
from praatio import textgrid

import espnet_geo
from espnet_geo.formats.annotation import Word
from espnet_geo.formats.plain import read_plain
from espnet_geo.transcription.matching import matched_runs
from tests.helpers import geo, read_corpus
from tests.transcription.spoken import SENTENCES, spoken_words
from tests.transcription.test_outputs import assert_valid

NEVER_SAID = (
    "Quantum physics explains why magnets repel under extreme pressure in laboratory experiments."
)


@pytest.fixture(scope="module")
def whisper(whisper_tiny):
    return espnet_geo.load(whisper_tiny, language="en")


@pytest.fixture
def spans(tmp_path):
    samples, spans = spoken_words(SENTENCES, 1.5)
    soundfile.write(tmp_path / "a.wav", samples, 16000)
    return spans


def reported(out):
    rows = csv.DictReader((out / "unaligned.csv").read_text("utf-8-sig").splitlines())
    return [(row["reason"], row["words"]) for row in rows]


def assert_timed(segment, span):
    assert [word.text for word in segment.words] == segment.text.split()
    assert (segment.words[0].start, segment.words[-1].end) == pytest.approx(span, abs=0.3)


def test_plain_text_is_timed_past_what_was_left_out_and_what_was_never_said(
    whisper, spans, tmp_path
):
    lines = [*SENTENCES[:2], *SENTENCES[4:6], NEVER_SAID, *SENTENCES[6:]]
    (tmp_path / "a.txt").write_text("\r\n\r\n".join(lines), "utf-16")
    [own] = espnet_geo.align(tmp_path, whisper, tmp_path / "out").interviews
    assert [segment.text for segment in own.segments] == lines
    for segment in own.segments[:4] + own.segments[5:]:
        assert_timed(segment, spans[SENTENCES.index(segment.text)])
    assert (own.segments[4].words, reported(tmp_path / "out")) == (
        [],
        [("not aligned", NEVER_SAID)],
    )
    assert_valid(tmp_path / "out/a.eaf")


def test_an_eaf_keeps_its_tiers_and_stays_a_corpus(whisper_tiny, spans, tmp_path):
    eaf = pympi.Elan.Eaf()
    eaf.add_linked_file("file:///a.wav", "./a.wav", "audio/x-wav")
    for name in ("Anna", "Bert", "translation"):
        eaf.add_tier(name, part=None if name == "translation" else name)
    for number, (text, (start, end)) in enumerate(zip(SENTENCES, spans, strict=True)):
        times = round(1000 * start - 300), round(1000 * end + 300)
        eaf.add_annotation(("Anna", "Bert")[number % 2], *times, text)
        eaf.add_annotation("translation", *times, "iets anders")
    eaf.add_annotation("Bert", 0, 1100, "[lacht] nobody spoke")
    eaf.to_file(tmp_path / "a.eaf")
    before, out = (tmp_path / "a.eaf").read_bytes(), tmp_path / "out"
    geo("align", tmp_path / "a.wav", "--model", whisper_tiny, "--output_dir", out)
    copy = pympi.Elan.Eaf(out / "a.eaf")
    assert (tmp_path / "a.eaf").read_bytes() == before
    for name in ("Anna", "Bert", "translation"):
        assert sorted(copy.get_annotation_data_for_tier(name)) == sorted(
            eaf.get_annotation_data_for_tier(name)
        )
    words = copy.get_annotation_data_for_tier("aligned-words@Anna")
    assert [word[2] for word in words] == " ".join(SENTENCES[::2]).split()
    assert words[0][0] / 1000 == pytest.approx(spans[0][0], abs=0.15)
    assert reported(out) == [("not aligned", "[lacht] nobody spoke")]
    assert len(read_corpus(out, tmp_path, include="a.eaf", tiers=["Anna", "Bert"])) == 9
    assert_valid(out / "a.eaf")


@pytest.mark.slow
def test_an_interval_longer_than_the_models_window_is_timed(whisper, spans, tmp_path):
    grid, text = textgrid.Textgrid(), " ".join(SENTENCES)
    grid.addTier(textgrid.IntervalTier("text", [(0, spans[-1][1] + 1, text)], 0, spans[-1][1] + 1))
    grid.save(str(tmp_path / "a.TextGrid"), "long_textgrid", includeBlankSpaces=True)
    [segment] = espnet_geo.align(tmp_path, whisper, tmp_path / "out").interviews[0].segments
    assert (segment.seconds > 30, segment.text) == (True, text)
    assert_timed(segment, (spans[0][0], spans[-1][1]))
    names = textgrid.openTextgrid(tmp_path / "out/a.TextGrid", False).tierNames
    assert names == ("text", "aligned", "aligned-words", "aligned-confidence")


def test_a_bundle_with_ctc_aligns_at_its_predicted_place(record, recognizer, finished, tmp_path):
    from espnet_geo.formats import kaldi

    text = kaldi.read_directory(finished / "data/demo/train")[0].text
    grid = textgrid.Textgrid()
    grid.addTier(textgrid.IntervalTier("Anna", [(2, 4.5, f"{text} \u2026")], 0, 4.5))
    grid.save(str(record(parts=(2.0, 0)).with_suffix(".TextGrid")), "long_textgrid", True)
    [own] = espnet_geo.align(tmp_path / "in", recognizer, tmp_path / "out").interviews
    [segment] = own.segments
    assert ([word.text for word in segment.words], own.places) == (text.split(), [])
    assert 2 <= segment.words[0].start < segment.words[-1].end <= 4.5


def test_no_transcript_or_one_of_other_speech_is_reported(whisper, spans, tmp_path):
    [reason] = espnet_geo.align(tmp_path, whisper, out := tmp_path / "out").failures.values()
    assert "has no transcript" in reason
    (tmp_path / "a.txt").write_text(text := " ".join([NEVER_SAID] * 4))
    espnet_geo.align(tmp_path, whisper, out)
    assert reported(out) == [("not aligned", text)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Anna: ja\nen toen\nBert: nee", [("Anna", "ja"), ("Anna", "en toen"), ("Bert", "nee")]),
        ("Hij zei: nee\ndat was zo\nja", [("", "Hij zei: nee"), ("", "dat was zo"), ("", "ja")]),
    ],
)
def test_lines_may_name_their_speakers(tmp_path, text, expected):
    (tmp_path / "a.txt").write_text(text)
    assert [
        (s.speaker, s.text) for s in read_plain(tmp_path / "a.txt").tiers[0].segments
    ] == expected


@pytest.mark.parametrize("seed", range(8))
def test_matching_survives_errors_and_passages_that_one_side_lacks(seed):
    rng = Random(seed)
    lexicon = ["".join(rng.choices("aeioubdgklmnprstvz", k=rng.randint(2, 8))) for _ in range(800)]
    said = rng.choices(lexicon, [1 / rank for rank in range(1, 801)], k=3000)
    misheard = (word if rng.random() < 0.6 else word[:-1] + rng.choice("xy") for word in said)
    heard = [Word(word, 0.4 * n, 0.4 * n + 0.35, 1) for n, word in enumerate(misheard)]
    numbers = [*range(1000), *range(1300, 2000), *[None] * 200, *range(2000, 3000)]
    text = [rng.choice(lexicon) if n is None else said[n] for n in numbers]
    matches = [match for run in matched_runs(text, heard, [(0, 1200)]) for match in run]
    right = [
        m for m in matches if (n := numbers[m.word]) is not None and abs(m.start - 0.4 * n) < 0.5
    ]
    assert len(right) > 0.98 * 2700
    assert len(matches) - len(right) < 25
