import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from torchaudio.compliance.kaldi import fbank

import espnet_geo
from benchmarks.kaldi_features import run_kaldi
from espnet_geo.audio.pitch import _best_path, track_pitch
from espnet_geo.audio.reading import convert
from tests.helpers import noise, shared


def test_on_real_speech_it_agrees_with_kaldi(tmp_path):
    program = shutil.which("compute-kaldi-pitch-feats", path=os.environ.get("KALDI_BIN"))
    if not program:
        pytest.skip("Kaldi is neither on the PATH nor in KALDI_BIN")
    clips = sorted(shared("fillets-nl").rglob("*.ogg"))[::100]
    wavs = [tmp_path / f"{number}.wav" for number in range(len(clips))]
    for clip, wav in zip(clips, wavs, strict=True):
        convert(clip, wav)
    for wav, theirs in zip(wavs, run_kaldi(Path(program).parent, tmp_path, wavs), strict=True):
        ours = espnet_geo.fbank_pitch(soundfile.read(wav)[0])
        np.testing.assert_allclose(ours[:, :80], theirs[:, :80], atol=1e-3)
        assert all(np.corrcoef(ours[:, n], theirs[:, n])[0, 1] > 0.99 for n in (80, 81, 82))


def test_the_filter_bank_is_torchaudios_where_rounding_does_not_show():
    wave = np.random.default_rng(0).uniform(-0.5, 0.5, 48123)
    expected = fbank(torch.tensor(wave * 32768)[None], num_mel_bins=80)
    np.testing.assert_allclose(espnet_geo.fbank_pitch(wave)[:, :80], expected, atol=1e-3)


def test_a_rising_voice_is_tracked():
    hertz = 100 * 2 ** (np.arange(48000) / 48000)
    phase = 2 * np.pi * hertz.cumsum() / 16000
    wave = sum(np.sin(n * phase) / n for n in range(1, 6)) / 4
    np.testing.assert_allclose(
        track_pitch(wave.astype("f4"))[1][:-3], hertz[240::160][:295], rtol=0.01
    )
    voicing, relative, change = espnet_geo.fbank_pitch(wave)[100:200, 80:].mean(axis=0)
    assert voicing < -0.9
    assert (relative, change) == pytest.approx((0, 10 * np.log(2) / 300), abs=0.003)


@pytest.mark.parametrize("seed", range(5))
def test_the_quick_viterbi_finds_the_path_of_the_plain_one(seed):
    costs, states = np.random.default_rng(seed).random((30, 40), np.float32), np.arange(40)
    total, came_from = np.zeros(40), []
    for local in costs:
        options = total + 0.003 * (states[:, None] - states) ** 2
        came_from.append(options.argmin(axis=1))
        total = options.min(axis=1) + local
    path = [total.argmin()]
    for step in came_from[:0:-1]:
        path.insert(0, step[path[0]])
    assert _best_path(np.split(costs, [1, 12]), 40, 0.003).tolist() == path


def test_blocks_of_frames_change_no_feature(monkeypatch):
    whole = espnet_geo.fbank_pitch(noise(2))
    monkeypatch.setattr("espnet_geo.audio.pitch.BLOCK_FRAMES", 37)
    np.testing.assert_allclose(espnet_geo.fbank_pitch(noise(2)), whole, atol=1e-5)


@pytest.mark.parametrize(("samples", "frames"), [(0, 0), (399, 0), (400, 1), (559, 1), (560, 2)])
def test_short_and_silent_audio(samples, frames):
    for wave in (noise(1)[:samples], np.zeros(samples)):
        features = espnet_geo.fbank_pitch(wave)
        assert features.shape == (frames, 83)
        assert np.isfinite(features).all()


def test_integers_and_stereo_are_refused():
    for wave in (np.zeros(999, np.int16), np.zeros((999, 2))):
        with pytest.raises(espnet_geo.InputError, match="mono floats"):
            espnet_geo.fbank_pitch(wave)
