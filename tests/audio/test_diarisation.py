import librosa
import numpy as np
import pytest
import torch

from benchmarks import fillets, speakers
from espnet_geo.audio import voices
from espnet_geo.audio.diarisation import cluster, find_turns
from espnet_geo.audio.waveform import InMemory
from tests.audio.media import RATE, talk
from tests.helpers import shared


def test_the_features_are_librosas_as_resemblyzer_takes_them():
    expected = librosa.feature.melspectrogram(
        y=talk(), sr=RATE, n_fft=400, hop_length=160, n_mels=40
    )
    np.testing.assert_allclose(voices.mel_powers(talk()), expected.T, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_clustering_finds_any_number_of_separate_voices(seed):
    rng, count = np.random.default_rng(seed), 1 + seed % 6
    centres = torch.nn.functional.normalize(torch.tensor(rng.random((count, 256)) ** 4)).numpy()
    labels = np.repeat(range(count), rng.integers(30, 300, count))
    embeddings = centres[labels] + rng.normal(0, 0.03, (len(labels), 256))
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    found = (embeddings @ cluster(embeddings, None).T).argmax(axis=1)
    assert len({*zip(labels, found, strict=True)}) == len({*found}) == count
    assert len(cluster(embeddings, 2)) == 2


@pytest.mark.parametrize("spans", [[(0, 0.01)], [(1, 1.5), (2, 2.2)]])
def test_more_speakers_than_there_is_speech_is_no_fault(spans):
    turns = find_turns(InMemory(talk(), RATE), spans, 5)
    assert [turn[:2] for turn in turns] == spans


@pytest.fixture(scope="module")
def clips():
    return fillets.read_levels(shared("fillets-nl/manifest.tsv"))[1]


@pytest.mark.slow
@pytest.mark.parametrize("is_poor", [False, True])
@pytest.mark.parametrize("voices_in_it", [{"big", "small"}, {"big"}, {"small"}])
def test_real_voices_are_counted_and_told_apart(clips, tmp_path, voices_in_it, is_poor):
    own = [clip for clip in clips if clip.speaker in voices_in_it]
    own = own if len(voices_in_it) > 1 else own[:30]  # the conversation lasts ten minutes
    ref = fillets.write_conversation(audio := tmp_path / "a.wav", own)
    hyp = speakers.found_in(fillets.write_poor_tape(audio, audio) if is_poor else audio, tmp_path)
    assert len({segment.speaker for segment in hyp}) == len(voices_in_it)
    assert speakers.error_rates({"a": ref}, {"a": hyp}, 0, tmp_path)[2] < 5


def test_a_change_of_speaker_with_no_pause_is_found():
    first, second = talk(0)[RATE // 2 :], talk(1)[RATE // 2 :]
    turns = find_turns(InMemory(np.concatenate([first, second]), RATE), [(0, 23)], 2)
    assert len(turns) == 2
    assert turns[0].end == pytest.approx(11.5, abs=0.5)
