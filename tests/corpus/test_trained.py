import pytest
import soundfile
import soxr

from espnet_geo.corpus.trained import TRAINED_SPEECH, TrainedSpeech
from espnet_geo.errors import InputError
from espnet_geo.formats.utterance import Utterance
from tests.helpers import noise


def turns(path, samples, rate=16000):
    soundfile.write(path, samples, rate)
    return [Utterance(f"u{n}", path.stem, path, 5 * n, 5 * n + 5) for n in range(4)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("name", "gain", "rate"), [("b.flac", 1, 16000), ("b.wav", -0.3, 44100), ("b.mp3", 1, 22050)]
)
def test_a_copy_is_known_under_another_name_gain_or_format(tmp_path, seed, name, gain, rate):
    samples = noise(20, seed)
    TrainedSpeech().adding(turns(tmp_path / "a.wav", samples)[1:3]).write(tmp_path)
    record = TrainedSpeech.read(tmp_path)
    copy = turns(tmp_path / name, gain * soxr.resample(samples, 16000, rate), rate)
    assert record.among(copy) == {"u1", "u2"}
    assert record.among(turns(tmp_path / "other.wav", noise(20, seed + 10))) == set()


def test_a_turn_with_moved_boundaries_counts_and_records_add_up(tmp_path):
    said = turns(tmp_path / "a.wav", noise(20))
    record = TrainedSpeech().adding(said[:1]).adding(said[3:])
    said[1].start -= 1
    assert record.among(said) == {"u0", "u1", "u3"}


def test_a_damaged_record_is_refused(tmp_path):
    (tmp_path / TRAINED_SPEECH).write_text('{"recordings": [[1]]}')
    with pytest.raises(InputError, match="is damaged"):
        TrainedSpeech.read(tmp_path)
