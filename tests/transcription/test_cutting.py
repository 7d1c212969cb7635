import tracemalloc

import av
import numpy as np
import pympi
import pytest
import soundfile
import soxr
import torch

from espnet_geo.audio.reading import read_stretch, whole_recording
from espnet_geo.decoding.locator import Locator
from espnet_geo.transcription.interview import WHOLE_RECORDING
from espnet_geo.transcription.options import TranscribeOptions
from espnet_geo.transcription.transcriber import Transcriber
from tests.helpers import WEST, shared

TURNS = [("Anna", 0, 2.5), ("Bert", 4, 6.5), ("Anna", 8, 10.5)]
RTTM = "".join(f"SPEAKER int1 1 {a} {b - a} <NA> <NA> {who} <NA> <NA>\n" for who, a, b in TURNS)


def spans(interview):
    return [(s.speaker, s.start, s.end) for s in interview.segments]


def write_eaf(path, media="int1.wav", offset=0, text="", turns=TURNS):
    eaf = pympi.Elan.Eaf()
    origin = offset and 1000 * offset
    eaf.add_linked_file(f"file:///C:/Users/x/{media}", f"./{media}", "audio/x-wav", origin or None)
    for who in dict.fromkeys(who for who, _, _ in turns):
        eaf.add_tier(f"tx@{who}", part=who)
    for who, start, end in turns:
        eaf.add_annotation(f"tx@{who}", int(1000 * start), int(1000 * end), text)
    eaf.to_file(path)
    return path


def write_grid(path, **tiers):
    grid = pympi.Praat.TextGrid(xmax=10.5)
    for name, intervals in tiers.items():
        tier = grid.add_tier(name)
        for interval in intervals:
            tier.add_interval(*interval)
    grid.to_file(path)
    return path


def test_speech_after_a_long_silence_keeps_the_original_clock(record, transcribe, recognizer):
    threads = torch.get_num_threads()
    [interview] = transcribe(audio := record(parts=(0, 20.0, 1))).interviews
    first, second = interview.segments
    assert first.end < 3 and 22 < second.start < 23  # noqa: PT018
    assert all(second.start <= w.start < w.end <= second.end for w in second.words)
    [place] = interview.places
    with whole_recording(audio, audio.parent) as sounds:
        samples = read_stretch(sounds[None], 16000, second.start, second.end)
    alone = recognizer.transcribe(samples, 16000, (place.lat, place.lon))
    assert second.text == alone.text.strip() == " ".join(word.text for word in second.words) != ""
    assert (place.basis, torch.get_num_threads()) == (WHOLE_RECORDING, threads)


def test_a_minute_of_hiss_has_no_text_and_no_place(transcribe, tmp_path):
    soundfile.write(tmp_path / "a.wav", np.random.default_rng(0).normal(0, 0.05, 960_000), 16000)
    [interview] = transcribe(tmp_path / "a.wav").interviews
    assert (interview.text, interview.places) == ("", [])
    assert len((tmp_path / "out/places.csv").read_text().splitlines()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("minutes", [10, 60])
def test_long_stereo_with_no_pause_is_capped_in_flat_memory(
    speech, recognizer, tmp_path, minutes, monkeypatch
):
    voiced = np.concatenate([s[slice(*np.flatnonzero(abs(s) > 0.02)[[0, -1]])] for s in speech])
    minute = np.resize(soxr.resample(voiced, 16000, 48000), 60 * 48000)
    with soundfile.SoundFile(tmp_path / "a.wav", "w", 48000, 2) as sound:
        for _ in range(minutes):
            sound.write(np.stack([minute, minute], axis=1))
    transcriber = Transcriber(recognizer, TranscribeOptions(pool="recording"))
    heard, pool = [], Locator._pool
    monkeypatch.setattr(Locator, "_pool", lambda s, f, x: heard.extend(f) or pool(s, f, x))
    with transcriber.opened(tmp_path / "a.wav", tmp_path) as sounds:
        transcriber.locate(sounds, segments := transcriber.cut(sounds, None))
    tracemalloc.start()
    with transcriber.opened(tmp_path / "a.wav", tmp_path) as sounds:
        transcriber.cut(sounds, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 25e6  # ten minutes, as mono floats at 16 kHz, are 38 MB
    assert max(segment.seconds for segment in segments) < 15.001
    assert sum(segment.seconds for segment in segments) > 0.97 * 60 * minutes
    assert 59 < 0.04 * sum(map(len, heard)) < 75


@pytest.mark.parametrize("suffix", [".flac", ".mp3", ".ogg", ".m4a"])
def test_other_formats_and_rates_give_the_same_times(record, transcribe, suffix):
    plain = record()
    samples = soxr.resample(soundfile.read(plain, dtype="float32")[0], 16000, 44100)
    if suffix == ".m4a":
        with av.open(plain.with_suffix(suffix), "w") as container:
            track = container.add_stream("aac", rate=44100, layout="mono")
            frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
            frame.rate = 44100
            container.mux(track.encode(frame) + track.encode(None))
    else:
        soundfile.write(plain.with_suffix(suffix), samples, 44100)
    one, other = (np.array([s[1:] for s in spans(i)]) for i in transcribe().interviews)
    np.testing.assert_allclose(one, other, atol=0.15)
    assert len(one) == 3


def test_channels_are_speakers_despite_crosstalk(speech, transcribe, tmp_path):
    anna, bert = np.pad(speech[0], (0, 56000)), np.pad(speech[9], (56000, 0))
    soundfile.write(tmp_path / "a.wav", np.stack([anna + bert / 6, bert + anna / 6], axis=1), 16000)
    [interview] = transcribe(tmp_path / "a.wav", channels=True, interviewers="channel 2").interviews
    assert [(s.speaker, s.start > 3) for s in interview.segments] == [
        ("channel 1", False),
        ("channel 2", True),
    ]
    assert [place.speaker for place in interview.places] == ["channel 1"]


@pytest.mark.parametrize(
    "annotate",
    [
        lambda folder: (folder / "int1.rttm").write_text(RTTM),
        lambda folder: (folder / "all.rttm").write_text(RTTM + RTTM.replace("int1", "int2")),
        lambda folder: write_eaf(folder / "int1.eaf"),
        lambda folder: write_eaf(folder / "int1.eaf", media="lost.wav", text="ja"),
        lambda folder: write_grid(
            folder / "int1.TextGrid", Anna=[(0, 2.5, "a"), (8, 10.5, "b")], Bert=[(4, 6.5, "c")]
        ),
        lambda folder: write_grid(
            folder / "int1.TextGrid", speaker=[(*t[1:], t[0]) for t in TURNS]
        ),
    ],
)
def test_given_turns_are_used_and_each_speaker_is_placed_alone(
    record, transcribe, recognizer, annotate
):
    annotate((audio := record()).parent)
    [interview] = transcribe().interviews
    assert spans(interview) == TURNS
    with whole_recording(audio, audio.parent) as sounds:
        said = [read_stretch(sounds[None], 16000, *turn[1:]) for turn in TURNS[::2]]
    anna = Locator(recognizer.bundle, "distribution").pooled((0, s) for s in said)[0]
    assert [place.speaker for place in interview.places] == ["Anna", "Bert"]
    assert (interview.places[0].lat, interview.places[0].lon) == pytest.approx(anna.place, abs=1e-4)


def test_an_interviewer_is_transcribed_but_left_out_of_the_pool(record, transcribe):
    record().with_suffix(".rttm").write_text(RTTM)
    [by_speaker], [pooled] = (
        transcribe(**options).interviews
        for options in ({}, {"pool": "recording", "interviewers": ["b*"]})
    )
    assert [place.lat for place in pooled.places] == pytest.approx([by_speaker.places[0].lat])
    assert pooled.segments[1].text == by_speaker.segments[1].text != ""


def test_a_known_place_skips_the_first_pass_and_a_swapped_one_is_refused(
    record, transcribe, monkeypatch
):
    monkeypatch.delattr(Locator, "pooled")
    [interview] = transcribe(record(), place=WEST).interviews
    assert [(place.lat, place.lon, place.basis) for place in interview.places] == [(*WEST, "given")]
    with pytest.raises(ValueError, match="swap"):
        transcribe(place=WEST[::-1])


def test_an_eaf_pairs_by_its_link_and_its_offset_is_honoured(record, transcribe, tmp_path):
    record("in/X-Tr1.WAV", parts=(2.0, 0, 1.5, 1, 1.5, 2))
    record("in/X-ELAN.wav")
    write_eaf(tmp_path / "in/X-ELAN.eaf", "X-Tr1.WAV", offset=2)
    other, linked = transcribe().interviews
    assert spans(linked) == [(who, start + 2, end + 2) for who, start, end in TURNS]
    assert other.segments[0].speaker == ""
    copy = pympi.Elan.Eaf(tmp_path / "out/X-Tr1.eaf")
    assert [turn[:2] for turn in copy.get_annotation_data_for_tier("asr@Bert")] == [(4000, 6500)]


def test_tiers_that_describe_the_same_speech_are_listed(record, transcribe):
    grid = record().with_suffix(".TextGrid")
    write_grid(grid, phrases=[(0, 2.5, "ja nee")], words=[(0, 1, "ja"), (1, 2.5, "nee")])
    [reason] = transcribe().failures.values()
    assert "'phrases' (1), 'words' (2)" in reason
    assert spans(transcribe(tiers="phrases").interviews[0]) == [("", 0, 2.5)]


@pytest.mark.parametrize(
    ("rttm", "message"),
    [
        (RTTM.replace(" 8 ", " 80 "), "int1.rttm:3: runs to 82.5 s"),
        (RTTM.replace(" 4 ", " four "), "int1.rttm:2: write it as"),
    ],
)
def test_faulty_turns_fail_their_recording(record, transcribe, rttm, message):
    record().with_suffix(".rttm").write_text(rttm)
    [reason] = transcribe().failures.values()
    assert message in reason


def test_a_real_textgrid_gives_its_turns(transcribe):
    [interview] = transcribe(shared("annotations/praatIO/mary.wav"), tiers="word").interviews
    assert len(interview.segments) == 4
