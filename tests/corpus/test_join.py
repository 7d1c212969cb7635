from pathlib import Path
from random import Random

import numpy as np
import pytest
import soundfile

from espnet_geo.corpus.join import join_turns, plan_runs
from espnet_geo.corpus.speech import waveforms
from espnet_geo.formats.utterance import Utterance


@pytest.mark.parametrize("target", [3, 10, 30, 60])
@pytest.mark.parametrize("seed", range(10))
def test_every_turn_is_used_once_and_inputs_last_3_to_60_s(seed, target):
    rng = Random(seed)
    turns = [
        Utterance(f"u{n}", "r", Path(), 20 * n, 20 * n + min(15, rng.expovariate(0.4)))
        for n in range(300)
    ]
    runs = plan_runs(turns, target)
    assert sorted(turn.id for run in runs for turn in run) == sorted(turn.id for turn in turns)
    lengths = [sum(turn.seconds for turn in run) for run in runs]
    assert 3 <= min(lengths) <= max(lengths) <= 60 + 1e-9
    assert np.median(lengths) == pytest.approx(target, abs=2.5, rel=0.1)


def test_what_cannot_be_joined_stays_whole():
    turns = [Utterance("a", "r", Path(), 0, 70), Utterance("b", "r", Path(), 70, 71)]
    assert plan_runs(turns, 10) == [[turn] for turn in turns]


def test_a_joined_input_holds_exactly_its_own_speakers_turns(tmp_path):
    rng, turns = np.random.default_rng(0), []
    for name in ("r1", "r2"):
        soundfile.write(path := tmp_path / f"{name}.wav", rng.uniform(-1, 1, 16000 * 20), 16000)
        for n in range(10):
            key, speaker = f"{'ab'[n % 2]}-{name}-{n}", "ab"[n % 2]
            turns.append(Utterance(key, name, path, 2 * n + 0.3001, 2 * n + 1.7, key, speaker))
    inputs, members = join_turns(turns, 5, tmp_path / "joined", nj=2)
    samples_of = {turn.id: samples for turn, samples in waveforms(turns, 16000)}
    assert sorted(word for u in inputs for word in u.text.split()) == sorted(samples_of)
    assert len(inputs) == 4
    assert {utterance.session for utterance in inputs} == {"r1"}
    for utterance, samples in waveforms(inputs, 16000):
        keys = utterance.text.split()
        assert members[utterance.id] == utterance.text
        assert {key[0] for key in keys} == {utterance.speaker}
        assert np.array_equal(samples, np.concatenate([samples_of[key] for key in keys]))
