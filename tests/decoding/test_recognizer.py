import copy
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
import soundfile
import soxr
import torch

import espnet_geo
from espnet_geo.bundle import Bundle
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.errors import InputError
from tests.helpers import EAST, FLANDERS, WEST, assert_same_result, noise


def test_far_apart_places_the_shorter_first_with_batch_size_equal_to_beam_size(bundle):
    recognizer = Recognizer(bundle, beam_size=2, batch_size=2)
    waves, places = [noise(0.8, 1), noise(2, 2)], [WEST, EAST]
    for wave, place, result in zip(
        waves, places, recognizer.transcribe_all(waves, 16000, places), strict=True
    ):
        assert_same_result(result, recognizer.transcribe(wave, 16000, place))
    assert len({recognizer.transcribe(waves[1], 16000, place).text for place in places}) == 2


def test_gates_follow_their_rows_as_utterances_finish_in_any_order(bundle):
    rng, recognizer = np.random.default_rng(0), Recognizer(bundle, beam_size=3)
    waves = [noise(rng.uniform(1, 1.3), seed) for seed in range(12)]
    places = FLANDERS.unscale(rng.uniform(-1, 1, (12, 2)))
    for wave, place, result in zip(
        waves, places, recognizer.transcribe_all(waves, 16000, places), strict=True
    ):
        assert_same_result(result, recognizer.transcribe(wave, 16000, place))


@pytest.mark.parametrize("longer", [5, 30])
def test_a_short_turn_beside_a_long_one_gives_the_same_text_and_place(bundle, longer):
    recognizer = Recognizer(bundle, beam_size=3)
    together, _ = recognizer.transcribe_all([noise(1), noise(longer, 1)], 16000)
    assert_same_result(together, recognizer.transcribe(noise(1), 16000))


def test_two_passes_are_the_head_on_the_plain_encoder_then_adapters_at_its_place(bundle):
    recognizer, wave = Recognizer(bundle), noise(1.5)
    result = recognizer.transcribe(wave, 16000)
    encoded = bundle.backbone.model.encode(torch.tensor(wave)[None], torch.tensor([len(wave)]))
    [place] = FLANDERS.unscale(bundle.heads["crh"](*encoded).detach().numpy())
    assert result.place == pytest.approx(place, abs=1e-4)
    assert result == recognizer.transcribe(wave, 16000, result.place)


def test_unusable_audio_gets_a_reason_and_no_place_and_the_rest_is_decoded(bundle):
    recognizer, wave = Recognizer(bundle), noise(1)
    unusable = [wave[:0], wave[:100], wave[:640], wave * 0, wave * np.nan]
    *skipped, last = recognizer.transcribe_all([wave, *unusable, wave], 16000)[1:]
    assert all(result.skipped and (result.text, result.place) == ("", None) for result in skipped)
    assert_same_result(last, recognizer.transcribe(wave, 16000))


def test_a_thousand_places_in_bfloat16_leave_no_trace(bundle_dir):
    recognizer = espnet_geo.load(bundle_dir, dtype="bfloat16", beam_size=2, batch_size=500)
    weights = copy.deepcopy(recognizer.bundle.backbone.model.state_dict())
    first = recognizer.transcribe(noise(1), 16000, WEST)
    others = FLANDERS.unscale(np.random.default_rng(0).uniform(-1, 1, (1000, 2)))
    recognizer.transcribe_all([noise(0.12)] * 1000, 16000, others)
    assert first.text
    assert recognizer.transcribe(noise(1), 16000, WEST) == first
    torch.testing.assert_close(
        recognizer.bundle.backbone.model.state_dict(), weights, rtol=0, atol=0
    )


def test_threads_share_a_recognizer(bundle):
    recognizer = Recognizer(bundle, beam_size=3)
    jobs = [
        (noise(0.5 + seed / 10, seed), 16000, [WEST, EAST, None][seed % 3]) for seed in range(12)
    ]
    with ThreadPoolExecutor(4) as pool:
        for job, result in zip(
            jobs, list(pool.map(recognizer.transcribe, *zip(*jobs, strict=True))), strict=True
        ):
            assert_same_result(result, recognizer.transcribe(*job))


def test_every_form_of_the_same_audio_gives_the_same_result(bundle, tmp_path):
    recognizer = Recognizer(bundle)
    pcm = (soxr.resample(noise(1), 16000, 48000) * 32768).astype(np.int16)
    stereo = np.stack([pcm, pcm], axis=1) / 32768
    soundfile.write(tmp_path / "a.flac", stereo, 48000)
    expected = recognizer.transcribe(soxr.resample(pcm / 32768, 48000, 16000), 16000)
    assert_same_result(recognizer.transcribe(tmp_path / "a.flac"), expected)
    for form in (pcm, stereo, torch.tensor(stereo.T)):
        assert_same_result(recognizer.transcribe(form, 48000), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((noise(1),), "sample_rate"),
        ((np.zeros(16000 * 3600, np.float32), 16000), "over the limit of 180 s"),
        ((np.zeros(16000, np.int64), 16000), "give floats"),
        (("absent.wav",), "no audio file"),
        ((noise(1), 16000, (3.72, 51.05)), "swap it"),
    ],
)
def test_bad_arguments_are_refused(bundle, arguments, message):
    with pytest.raises(InputError, match=message):
        Recognizer(bundle).transcribe(*arguments)


def test_a_place_is_refused_by_a_model_that_would_ignore_it(bundle):
    with pytest.raises(InputError, match="does not adapt to a place"):
        Recognizer(Bundle(bundle.backbone)).transcribe(noise(1), 16000, WEST)


@pytest.mark.parametrize("name", ["a.m4a", "misnamed.mp3"])
def test_a_file_is_opened_by_its_content(bundle, tmp_path, name):
    with av.open(tmp_path / name, "w", "mp4") as container:
        track = container.add_stream("alac", 16000, layout="mono")
        pcm = (noise(1) * 32768).astype(np.int16)
        frame = av.AudioFrame.from_ndarray(pcm[None], "s16p", "mono")
        frame.rate = 16000
        container.mux(track.encode(frame) + track.encode(None))
    recognizer = Recognizer(bundle, beam_size=2)
    assert_same_result(recognizer.transcribe(tmp_path / name), recognizer.transcribe(pcm, 16000))


def test_a_given_beam_overrides_a_greedy_default(bundle):
    bundle.search = {"greedy": True}
    assert Recognizer(bundle).options.greedy
    assert len(Recognizer(bundle, nbest=2).transcribe(noise(1), 16000).hypotheses) == 2


@pytest.mark.parametrize("fitting", [2, 0])
def test_a_batch_that_a_gpu_cannot_hold_is_halved(bundle, monkeypatch, fitting):
    audios, search = [noise(1, seed) for seed in range(5)], Recognizer._search
    places = [(51, 3 + seed / 4) for seed in range(5)]
    roomy = (recognizer := Recognizer(bundle, beam_size=2)).transcribe_all(audios, 16000, places)

    def on_a_small_gpu(self, encoded, *others):
        if len(encoded) > fitting:
            raise torch.OutOfMemoryError
        return search(self, encoded, *others)

    monkeypatch.setattr(Recognizer, "_search", on_a_small_gpu)
    if fitting:
        for pair in zip(recognizer.transcribe_all(audios, 16000, places), roomy, strict=True):
            assert_same_result(*pair)
    else:
        with pytest.raises(InputError, match="too little free memory for one utterance"):
            recognizer.transcribe_all(audios, 16000, places)
