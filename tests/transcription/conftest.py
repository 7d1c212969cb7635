import numpy as np
import pytest
import soundfile

import espnet_geo
from espnet_geo.corpus.speech import waveforms
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.formats import kaldi
from tests.helpers import as_published


@pytest.fixture(scope="session")
def recognizer(finished):
    return Recognizer(as_published(finished / "exp/demo/model"), beam_size=2)


@pytest.fixture(scope="session")
def speech(finished):
    """Stretches of 2.5 s."""
    said = kaldi.read_directory(finished / "data/demo/train")[:24]
    return [samples for _, samples in waveforms(said, 16000)]


@pytest.fixture
def record(speech, tmp_path):
    """Writes a recording from its parts: a number is a stretch of speech, a float a pause."""

    def write(name="in/int1.wav", parts=(0, 1.5, 1, 1.5, 2)):
        pieces = [np.zeros(int(p * 16000)) if isinstance(p, float) else speech[p] for p in parts]
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, np.concatenate(pieces), 16000)
        return path

    return write


@pytest.fixture
def transcribe(recognizer, tmp_path):
    def run(audio=tmp_path / "in", output_dir=tmp_path / "out", **options):
        return espnet_geo.transcribe(audio, recognizer, output_dir, **options)

    return run
