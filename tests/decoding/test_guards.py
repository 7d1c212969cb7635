"""Loops, and text for what is no speech."""

from random import Random

import numpy as np
import pytest
import torch

import espnet_geo
from espnet_geo.backbones.base import Vocabulary
from espnet_geo.decoding.loops import ends_in_loop, length_before_loop
from espnet_geo.decoding.options import SearchOptions
from espnet_geo.decoding.search import beam_search
from espnet_geo.nn.scorers import Scorers
from tests.audio.media import RATE, hiss
from tests.transcription.spoken import SENTENCES, say


def test_any_loop_is_cut_after_its_first_round():
    rng = Random(0)
    for _ in range(300):
        tokens = rng.sample(range(1000), 80)
        start, cycle = tokens[: rng.randrange(30)], tokens[30 : 31 + rng.randrange(40)]
        ids = (start + cycle * 444)[: rng.randrange(200, 444)]
        assert ends_in_loop(ids)
        assert ids[: length_before_loop(ids, False)] == start + cycle


@pytest.mark.parametrize("ids", [[7, 8] * 6, [1, 2, 3, 4, 5, 6, 7, 8] * 3, [5] * 10])
def test_what_people_repeat_is_kept(ids):
    assert length_before_loop(ids, False) == len(ids)


def test_a_text_that_never_ends_is_cut_though_its_rounds_differ():
    ids = [9, 9, *(token for n in range(100, 180) for token in (1, 2, 3, 4, n))]
    assert (length_before_loop(ids, True), length_before_loop(ids, False)) == (7, len(ids))


class Stuck:
    """Likes token 1 for ever, and the end hardly at all."""

    steps = 0

    def step(self, tokens):
        self.steps += 1
        return torch.tensor([-9.0, -0.001, -30.0]).repeat(*tokens.shape, 1)

    def follow(self, *_): ...

    def keep(self, _): ...


def test_the_search_leaves_a_loop_early_and_prefers_a_text_without_one():
    vocabulary, lengths = Vocabulary(3, 2, 0, most_steps=444, may_loop=True), torch.tensor([1500])
    greedy, beam = Stuck(), Stuck()
    [[only]] = beam_search(Scorers([(1, greedy)], []), lengths, vocabulary, SearchOptions(1))
    [[best]] = beam_search(Scorers([(1, beam)], []), lengths, vocabulary, SearchOptions(2))
    assert (greedy.steps, len(only.token_ids), best.token_ids) == (20, 20, [])


@pytest.mark.slow
def test_whisper_writes_nothing_for_noise_and_no_loop_for_a_stutter(whisper_tiny):
    seconds = np.arange(3 * RATE) / RATE
    sounds = [
        hiss(0.05, 10),
        hiss(1e-5, 2),
        0.3 * np.sin(600 * np.pi * seconds),
        0.3 * np.sin(100 * np.pi * seconds),
    ]
    recognizer = espnet_geo.load(whisper_tiny, language="en")
    speech = [say("Yes please."), say(SENTENCES[0]), say("thank you, " * 24)]
    *silent, brief, sentence, stutter = recognizer.transcribe_all([*sounds, *speech], RATE)
    assert [(result.text, result.skipped) for result in silent] == [("", "no speech")] * 4
    assert brief.text
    assert "father" in sentence.text
    assert stutter.is_cut
    assert len(stutter.text.split()) < 10
