from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from benchmarks.corpus_forms import write_rows
from espnet_geo.audio.reading import convert_to_flac
from espnet_geo.corpus.speech import waveforms
from espnet_geo.errors import InputError
from espnet_geo.formats.utterance import Utterance
from tests.helpers import read_corpus, write_audio

HEADER = ("audio", "text", "speaker", "lat", "lon", "start", "end", "channel")


def tones(seconds, rate, *hertz):
    return 0.4 * np.sin(2 * np.pi * np.arange(seconds * rate)[:, None] / rate * hertz)


def heard(tmp_path, *rows, **options):
    turns = read_corpus(write_rows(tmp_path / "m.csv", [HEADER, *rows]), **options)
    return [samples for _, samples in waveforms(turns, 16000)]


@pytest.mark.parametrize(
    ("name", "rate"), [("a.wav", 8000), ("a.flac", 96000), ("a.ogg", 22050), ("a.mp3", 44100)]
)
def test_each_format_gives_the_chosen_channel_or_the_mean(tmp_path, name, rate):
    soundfile.write(tmp_path / name, tones(8, rate, 301, 503), rate)
    expected, row = tones(8, 16000, 301, 503)[16000:112000], (name, "ja", "s", 51, 4, 1, 7)
    np.testing.assert_allclose(heard(tmp_path, row)[0], expected.mean(axis=1), atol=0.03)
    np.testing.assert_allclose(heard(tmp_path, row, channel=2)[0], expected[:, 1], atol=0.03)
    both = heard(tmp_path, (*row, 1), (*row, 2))
    np.testing.assert_allclose(np.transpose(both), expected, atol=0.03)
    with pytest.raises(InputError, match="channel 3 was chosen, but the audio has 2"):
        heard(tmp_path, row, channel=3)


def test_an_mp3_without_its_length_tag_is_read_to_its_end(tmp_path):
    loud = np.random.default_rng(0).normal(scale=0.2, size=(44100, 1))
    samples = np.concatenate([loud, tones(19, 44100, 301)])
    soundfile.write(tmp_path / "a.mp3", samples, 44100, bitrate_mode="VARIABLE")
    data = (tmp_path / "a.mp3").read_bytes()
    (tmp_path / "a.mp3").write_bytes(data[data.index(b"\xff\xfb", 200) :])
    assert soundfile.info(tmp_path / "a.mp3").duration < 15
    [imported] = heard(tmp_path, ("a.mp3", "ja", "s", 51, 4, 18, 19))
    [(_, direct)] = waveforms([Utterance("u", "r", tmp_path / "a.mp3", 18, 19)], 16000)
    assert imported.std() == pytest.approx(0.4 / np.sqrt(2), rel=0.02)
    np.testing.assert_allclose(imported, direct, atol=2**-15)


@pytest.mark.parametrize(("platform", "kind"), [("win32", str), ("linux", bytes)])
def test_a_flac_copy_is_named_as_libsndfile_needs_there(tmp_path, monkeypatch, platform, kind):
    source, names, opener = write_audio(tmp_path / "a.wav"), [], soundfile.SoundFile
    with monkeypatch.context() as patch:
        patch.setattr("espnet_geo.audio.reading.sys", SimpleNamespace(platform=platform))
        patch.setattr(
            soundfile,
            "SoundFile",
            lambda name, *a, **k: names.append(name) or opener(name, *a, **k),
        )
        convert_to_flac(source, tmp_path / "Liège.flac")
    assert [type(name) for name in names] == [kind]
    assert soundfile.info(tmp_path / "Liège.flac").duration == 2
