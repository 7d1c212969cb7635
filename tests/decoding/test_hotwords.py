from random import Random

import pytest
import torch

import espnet_geo
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.errors import InputError
from espnet_geo.nn.scorers.hotwords import Hotwords, HotwordScorer
from tests.helpers import WEST, noise
from tests.transcription.spoken import say


def gained(hotwords, ids, cost=10.0):
    scorer, total, zero = HotwordScorer(hotwords, 1, "cpu"), 0.0, torch.zeros(1, 1, dtype=int)
    for token in ids:
        scorer.step(zero)
        total += float(scorer.score((zero + token)[None], torch.full((1, 1, 1), -cost)))
        scorer.follow(zero, zero, zero + token)
    return total


def test_only_whole_terms_keep_their_bonus():
    terms, rng = [(1, 2, 3), (1, 2, 3, 4), (5,), (6, 7)], Random(0)
    hotwords = Hotwords([[(token, 1.0) for token in term] for term in terms], None, 10)
    for _ in range(200):
        words = rng.choices([*terms, (1, 2), (1,), (6,), (8, 2, 3), (9,)], k=5)
        expected = sum(len(word) for word in words if word in terms)
        assert gained(hotwords, [*(token for word in words for token in word), 0]) == expected


@pytest.mark.parametrize("cost", [0.0, 0.1, 2.0])
def test_listing_terms_never_raises_a_score(cost):
    hotwords = Hotwords([[(1, 8.0), (2, 8.0)], [(3, 16.0)]], None, 10)
    assert 0.5 * 30 * cost <= gained(hotwords, [1, 2, 3] * 10, cost) <= 30 * cost


def test_characters_start_a_term_only_after_a_space():
    hotwords = Hotwords([[(1, 1.0), (2, 1.0)]], separator=9, size=10)
    texts = [1, 2, 0], [3, 1, 2, 0], [3, 9, 1, 2, 9, 1, 2, 0], [1, 1, 2, 0]
    assert [gained(hotwords, ids) for ids in texts] == [2, 0, 4, 0]


@pytest.mark.parametrize("ctc_weight", [0.0, 0.5, 1.0])
def test_every_search_favours_them_and_a_batch_changes_nothing(bundle, ctc_weight):
    speech, search = (
        [noise(2, seed) for seed in range(4)],
        {"beam_size": 4, "ctc_weight": ctc_weight},
    )
    plain, hot = Recognizer(bundle, **search), Recognizer(bundle, hotwords=["w7", "W21"], **search)
    texts = [
        [r.text for r in own.transcribe_all(speech, 16000, [WEST] * 4)] for own in (plain, hot)
    ]
    before, after = (sum(word in ("w7", "w21") for word in " ".join(own).split()) for own in texts)
    assert after > before
    assert hot.transcribe(speech[3], 16000, WEST).text == texts[1][3]


@pytest.mark.slow
def test_whisper_writes_a_listed_name_and_leaves_other_speech_alone(whisper_tiny, tmp_path):
    (terms := tmp_path / "names.txt").write_text("\ufeffMaldegem\r\n\r\n Zoë \r\n")
    speech = [say("My father was born in Maldegem."), say("The winters were very cold.")]
    plain, hot = (
        espnet_geo.load(whisper_tiny, language="en", **o) for o in ({}, {"hotwords": terms})
    )
    before, after = ([r.text for r in own.transcribe_all(speech, 16000)] for own in (plain, hot))
    assert ("Maldegem" in before[0], "Maldegem" in after[0], after[1]) == (False, True, before[1])
    assert (hot.options.hotwords, hot.options.beam_size) == (("Maldegem", "Zoë"), 5)


@pytest.mark.parametrize(
    ("text", "message"),
    [("\n", "holds no term"), ("x" * 101, "one term a line"), ("w1\nzz", "cannot spell .*'zz'")],
)
def test_a_list_that_cannot_work_is_refused(bundle, tmp_path, text, message):
    (tmp_path / "names.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        Recognizer(bundle, hotwords=tmp_path / "names.txt")
