from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from espnet_geo.formats.utterance import Utterance
from espnet_geo.geo.places import Place
from espnet_geo.recipe.studies.atlas import Atlas
from espnet_geo.recipe.studies.words import word_changes
from espnet_geo.scoring.alignment import align
from espnet_geo.scoring.evaluation import EvaluationSet
from espnet_geo.scoring.significance import MatchedPairs, bootstrap_interval, matched_pairs
from espnet_geo.scoring.word_errors import References
from tests.helpers import write_tables


def test_the_interval_is_scipys_for_resampled_speakers():
    rng = np.random.default_rng(1)
    words = rng.integers(50, 400, 40)
    errors = rng.binomial(words, rng.uniform(0.1, 0.5, 40))
    theirs = stats.bootstrap(
        (errors, words),
        lambda e, w: 100 * e.sum() / w.sum(),
        paired=True,
        method="percentile",
        rng=0,
    )
    assert bootstrap_interval(errors, words) == pytest.approx(theirs.confidence_interval, abs=0.3)
    assert bootstrap_interval(errors[:1], words[:1]) is None


def test_empty_texts_align_and_equal_systems_do_not_differ():
    steps = align([([], []), ([], ["ja"]), (["ja"], []), (["a", "b"], ["b", "c"])])
    assert steps == ["", "I", "D", "DCI"]
    assert matched_pairs(zip(steps, steps, strict=True)).p == 1
    assert MatchedPairs(9, -1.96).p == pytest.approx(0.05, abs=1e-4)


def test_groups_and_the_two_ways_of_averaging(tmp_path):
    def turn(key, lon, region):
        return Utterance(key, key, Path(), speaker=key, place=Place(51, lon), region=region)

    write_tables(tmp_path, ref="a w w w w\nb w\nc w w\n", hyp="a W, w w x\nb\nc w w\n")
    train = [turn("t", lon / 10, "old") for lon in range(30, 41)]
    turns = [turn("a", 4.05, "old"), turn("b", 3.5, "new"), turn("c", 4.2, "old")]
    test = EvaluationSet(turns, References(tmp_path / "ref"), train)
    assert {name: "".join(np.array(list("abc"))[group]) for name, group in test.groups.items()} == {
        "All": "abc", "Seen": "ac", "Unseen": "b", "Interpolation": "ab", "Extrapolation": "c"
    }  # fmt: skip
    errors = test.score(tmp_path / "hyp").errors
    assert errors.tolist() == [1, 1, 0]
    assert test.mean_of_regions(errors, test.groups["All"]) == pytest.approx((100 / 6 + 100) / 2)
    assert test.mean_of_regions(errors, test.groups["Interpolation"]) == (25 + 100) / 2


def test_the_atlas_recovers_planted_components_from_west_to_east(tmp_path):
    lons = np.linspace(2, 6, 60)
    planted = np.stack([np.exp(-((lons - middle) ** 2) / 0.2) for middle in (2.5, 4, 5.5)], axis=1)
    gates = planted @ np.kron(np.eye(3), np.random.default_rng(0).uniform(1, 3, 5))
    regions = {Place(51, lon): "r" for lon in lons}
    Atlas.fit(regions, list("abcdefghijklmno"), gates, 3, seed=0).save(tmp_path / "a.npz")
    atlas = Atlas.load(tmp_path / "a.npz")
    np.testing.assert_allclose(atlas.weights, planted, atol=0.02)
    assert atlas.explained > 0.999


def test_words_are_ranked_by_their_new_errors():
    changes = word_changes(
        ["bijt een bijt", "kat"], ["bijt en bijt", "kot"], ["biet een biet", "kut"]
    )
    assert [(w, c.more_errors) for w, c in changes.items()] == [
        ("bijt", 2),
        ("kat", 0),
        ("een", -1),
    ]
    assert changes["bijt"].becomes == {"biet": 2}
