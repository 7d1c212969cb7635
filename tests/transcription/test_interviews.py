"""Two voices and no given turns, through Whisper."""

import json

import numpy as np
import pympi
import pytest
import soundfile
from praatio import textgrid

import espnet_geo
from espnet_geo.decoding.recognizer import Recognizer, Transcript
from espnet_geo.errors import InputError
from espnet_geo.formats.annotation import Segment, Word
from espnet_geo.formats.srt import as_srt
from espnet_geo.transcription.transcriber import Transcriber
from espnet_geo.transcription.windows import pack
from tests.audio.media import hiss, talk
from tests.transcription.spoken import SENTENCES, spoken_words
from tests.transcription.test_outputs import assert_valid
from tests.transcription.test_reruns import placed

VOICES = ("en-us", "en+f4")


@pytest.fixture(scope="module")
def whisper(whisper_tiny):
    return espnet_geo.load(whisper_tiny)


@pytest.fixture
def talked(tmp_path):
    """Writes sixteen turns, and returns their times."""
    samples, spans = spoken_words(SENTENCES * 2, 0.6, VOICES)
    (tmp_path / "in").mkdir()
    soundfile.write(tmp_path / "in/int1.wav", samples, 16000)
    return spans


def test_a_minute_of_turns_comes_out_by_speaker_with_timed_words(whisper, talked, tmp_path):
    [interview] = espnet_geo.transcribe(
        tmp_path / "in", whisper, out := tmp_path / "out"
    ).interviews
    speakers = [segment.speaker for segment in interview.segments]
    assert (speakers, set(speakers)) == (speakers[:2] * 8, {"speaker1", "speaker2"})
    for segment, (start, end) in zip(interview.segments, talked, strict=True):
        assert (segment.words[0].start, segment.words[-1].end) == pytest.approx(
            (start, end), abs=0.35
        )
        assert " ".join(word.text for word in segment.words) == segment.text
    assert "father" in interview.segments[8].text
    assert interview.language == "en"
    first = f"00:00:0{interview.segments[0].words[0].start:.3f} -->".replace(".", ",")
    assert (out / "int1.srt").read_text().startswith(f"1\n{first}")
    assert {"asr@speaker1", "asr-words@speaker2"} <= pympi.Elan.Eaf(out / "int1.eaf").tiers.keys()


@pytest.mark.slow
def test_one_language_holds_though_the_recording_starts_in_another(whisper, tmp_path, monkeypatch):
    english = spoken_words(SENTENCES * 4)[0]
    soundfile.write(tmp_path / "a.wav", np.concatenate([talk(0), talk(1), talk(0), english]), 16000)
    prompts, backbone = [], type(whisper.bundle.backbone)
    real = backbone._prompts
    monkeypatch.setattr(backbone, "_prompts", lambda *a: prompts.append(real(*a)) or prompts[-1])
    [own] = espnet_geo.transcribe(
        tmp_path / "a.wav", whisper, tmp_path / "o", num_speakers=1
    ).interviews
    assert {int(language) for own in prompts for language in own[:, 0]} == {50259}
    assert (own.language, whisper.bundle.backbone.language) == ("en", None)
    assert {segment.speaker for segment in own.segments} == {""}


def test_a_given_turn_of_noise_gets_no_text(whisper, tmp_path):
    samples, [(start, end)] = spoken_words(SENTENCES[:1])
    soundfile.write(tmp_path / "a.wav", np.concatenate([samples, hiss(0.05, 6)]), 16000)
    turns = ((start, end - start, "A"), (end + 1, 5, "B"))
    (tmp_path / "a.rttm").write_text(
        "".join("SPEAKER a 1 {} {} <NA> <NA> {} <NA>\n".format(*t) for t in turns)
    )
    [own] = espnet_geo.transcribe(tmp_path / "a.wav", whisper, tmp_path / "o").interviews
    assert [(segment.speaker, bool(segment.text)) for segment in own.segments] == [
        ("A", True),
        ("B", False),
    ]


@pytest.mark.slow
def test_speech_after_a_loop_is_tried_again_and_what_stays_doubtful_is_marked(
    whisper, talked, tmp_path, monkeypatch
):
    decode, calls = Recognizer.decode, []

    def looping(*arguments, **options):
        """At first every window is cut after five words. Then only the first one is."""
        calls.append(None)
        for index, result in decode(*arguments, **options):
            is_cut = len(calls) == 1 or index == 0
            yield index, Transcript("x", words=result.words[:5], is_cut=True) if is_cut else result

    monkeypatch.setattr(Recognizer, "decode", looping)
    [own] = espnet_geo.transcribe(tmp_path / "in", whisper, out := tmp_path / "out").interviews
    cut = [segment for segment in own.segments if segment.doubt == "cut off at a loop"]
    # A window has one speaker. The last of each is alone in its own, so a retry would be the same.
    assert cut == own.segments[0:6:2] + own.segments[-2:]
    assert all(len(segment.words) > 5 for segment in own.segments if segment not in cut)
    tier = f"asr-doubt@{cut[0].speaker}"
    assert (
        textgrid.openTextgrid(out / "int1.TextGrid", False).getTier(tier).entries[0].label
        == cut[0].doubt
    )
    assert pympi.Elan.Eaf(out / "int1.eaf").get_annotation_data_for_tier(tier)[0][2] == cut[0].doubt
    assert json.loads((out / "int1.json").read_text())["segments"][0]["doubt"] == cut[0].doubt
    assert "[?]" in (out / "int1.srt").read_text().split("\n\n")[0]
    assert cut[0].doubt in (out / "index.html").read_text()
    assert_valid(out / "int1.eaf")


@pytest.mark.slow
def test_each_voice_is_placed_and_can_be_named_without_decoding_again(
    transcribe, talked, tmp_path, monkeypatch
):
    [first], out = transcribe().interviews, tmp_path / "out"
    assert placed(out) == [("int1", "speaker1"), ("int1", "speaker2")]
    assert first.places[0].lat != first.places[1].lat
    with monkeypatch.context() as patch:
        patch.delattr(Transcriber, "decode")
        [renamed] = transcribe(rename={"speaker1": "Anna", "Speaker2": "Bert"}).interviews
        assert (renamed.text, placed(out)) == (first.text, [("int1", "Anna"), ("int1", "Bert")])
        assert "asr@Anna" in pympi.Elan.Eaf(out / "int1.eaf").tiers
        transcribe(rename={"speaker1": "Anna", "speaker2": "Anna"})
        assert placed(out) == [("int1", "Anna")]
        rows = "int1,speaker1,Anna,", "int1,speaker2,Bert,interviewer"
        (out / "speakers.csv").write_text("\n".join(["recording,tier,speaker,role", *rows]))
        assert (transcribe().failures, placed(out)) == ({}, [("int1", "Anna")])
        assert "Bert: " in (out / "int1.srt").read_text()
        (out / "speakers.csv").write_text("recording,speaker,role\nint1,Bert,interviewer")
        with pytest.raises(ValueError, match=r"speakers\.csv:2: is no speaker of that recording"):
            transcribe()
        transcribe(rename={"speaker2": "Bert"})
        assert placed(out) == [("int1", "speaker1")]
    (out / "speakers.csv").unlink()
    assert transcribe().interviews == [first]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"interviewers": "speakr2"}, "did you mean 'speaker2'"),
        ({"interviewers": "speaker3"}, "matches nothing"),
        ({"rename": {"speaker3": "Anna"}}, "matches nothing"),
        ({"num_speakers": 0}, "give 1 to 16"),
    ],
)
def test_a_voice_that_is_not_there_is_refused(transcribe, talked, options, message):
    with pytest.raises(InputError, match=message):
        transcribe(**options)


def test_a_given_number_of_speakers_holds(transcribe, talked):
    for count in (1, 3):
        [interview] = transcribe(num_speakers=count).interviews
        assert len({segment.speaker for segment in interview.segments}) == count


def test_turns_that_name_nobody_get_their_speakers(transcribe, talked, tmp_path):
    grid = textgrid.Textgrid()
    grid.addTier(
        textgrid.IntervalTier("segments", [(*span, "x") for span in talked], 0, talked[-1][1])
    )
    grid.save(str(tmp_path / "in/int1.TextGrid"), "long_textgrid", includeBlankSpaces=True)
    segments = transcribe().interviews[0].segments
    np.testing.assert_allclose([(s.start, s.end) for s in segments], talked, atol=0.001)
    assert segments[0].speaker == segments[2].speaker != segments[1].speaker


@pytest.mark.parametrize("seed", range(10))
def test_packing_keeps_every_segment_and_maps_times_back(seed):
    rng = np.random.default_rng(seed)
    edges = np.cumsum(rng.uniform(0.1, 12, 80)).round(3).reshape(-1, 2)
    segments = [Segment(start, end, speaker=rng.choice(["a", "b"])) for start, end in edges]
    windows = pack(segments, 30, lambda segment: segment.speaker)
    assert sorted(s.start for window in windows for s in window.segments) == list(edges[:, 0])
    for window in windows:
        assert window.seconds <= 30
        assert len({segment.speaker for segment in window.segments}) == 1
        for number, (segment, offset) in enumerate(
            zip(window.segments, window.offsets, strict=True)
        ):
            word = Word("w", offset - 0.05, offset + 0.09, 1)
            assert window.segment_of(word) == number
            back = window.on_the_recordings_clock(word, number)
            assert back[1:3] == pytest.approx((segment.start, segment.start + 0.09))


def test_subtitles_follow_the_words_and_join_an_unspaced_script():
    words = [Word("你", 1, 1.2, 1), Word("好", 1.2, 1.5, 1), Word("ok", 7, 7.5, 1)]
    cues = as_srt([Segment(0, 9, "你好 ok", words=words)]).split("\n")
    assert cues[1:3] + cues[5:7] == [
        "00:00:01,000 --> 00:00:01,500",
        "你好",
        "00:00:07,000 --> 00:00:07,500",
        "ok",
    ]


def test_whispers_chinese_is_timed_by_the_character(whisper):
    tokens = whisper.bundle.backbone.tokens
    words = [word for word, _ in tokens.words(tokens.encode("鱻鱼 ok"))]
    assert words == ["鱻", "鱼", "ok"]
