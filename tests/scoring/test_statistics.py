from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from espnet_geo.formats.utterance import Utterance
from espnet_geo.geo.places import Place
from espnet_geo.recipe.studies.atlas import Atlas
from espnet_geo.recipe.studies.cost import extra_time
from espnet_geo.recipe.studies.words import word_changes
from espnet_geo.reports.table import ResultTable
from espnet_geo.scoring.alignment import align
from espnet_geo.scoring.evaluation import EvaluationSet
from espnet_geo.scoring.significance import (
    MatchedPairs,
    bootstrap_interval,
    crossed_test,
    matched_pairs,
)
from espnet_geo.scoring.tables import Entry, difference, main_table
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
    assert matched_pairs(zip(steps * 20, steps * 20, strict=True)).p == 1
    assert MatchedPairs(50, -1.96).p == pytest.approx(0.05, abs=1e-4)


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


def test_with_one_seed_the_crossed_test_is_the_paired_t_test():
    more = np.random.default_rng(0).integers(-6, 4, (1, 30))
    theirs, ours = stats.ttest_1samp(more[0], 0), crossed_test(more, np.full(30, 100))
    assert ours.p == pytest.approx(theirs.pvalue)
    assert ours.interval == pytest.approx(theirs.confidence_interval())
    assert crossed_test(more[:, :4], np.full(4, 100)) is None


@pytest.mark.parametrize(("by_seed", "by_speaker"), [(0, 0), (0, 5), (2, 0), (1, 3)])
def test_the_crossed_test_is_not_fooled_by_lucky_seeds_or_speakers(by_seed, by_speaker):
    def rejected(shift):
        count = 0
        for _ in range(400):
            luck = by_seed * rng.normal(size=(3, 1)) + by_speaker * rng.normal(size=40)
            more = shift + luck + 3 * rng.normal(size=(3, 40))
            count += crossed_test(more, rng.integers(100, 300, 40)).is_significant
        return count / 400

    rng = np.random.default_rng(0)
    assert rejected(0) < 0.1
    assert rejected(8) > 0.9


def test_so_many_speakers_show_the_difference_in_four_of_five_experiments():
    def experiment(speakers, shift):
        return crossed_test(rng.normal(shift, 4, (1, speakers)), np.full(speakers, 100))

    rng = np.random.default_rng(0)
    needed = round(4000 * experiment(4000, 0).times_the_speakers(1.0))
    power = np.mean([experiment(needed, 1.0).is_significant for _ in range(600)])
    assert power == pytest.approx(0.8, abs=0.05)


def scored_set(folder, speakers, words, **wrong):
    """`wrong` has, for each system, how many words of each speaker it gets wrong."""
    keys = [f"s{n}" for n in range(speakers)]

    def lines(counts):
        texts = (
            " ".join("x" * (i % 3 == 0 and i < 3 * n) or "w" for i in range(words)) for n in counts
        )
        return "".join(f"{key} {text}\n" for key, text in zip(keys, texts, strict=True))

    write_tables(folder, ref=lines([0] * speakers), **{n: lines(c) for n, c in wrong.items()})
    turns = [Utterance(key, key, Path(), speaker=key, place=Place(51, 4)) for key in keys]
    test = EvaluationSet(turns, References(folder / "ref"), turns)
    places = dict.fromkeys(keys, Place(51, 4))
    return test, {n: Entry(n, test.score(folder / n), places, n == "ours") for n in wrong}


@pytest.mark.parametrize(("oracle", "closed"), [([9] * 7 + [8], None), ([5, 4, 6, 5] * 2, 50.0)])
def test_only_a_significant_gap_has_a_share_that_is_closed(tmp_path, oracle, closed):
    test, entries = scored_set(tmp_path, 8, 30, lora=[9] * 8, gloria_oracle=oracle, ours=[7] * 8)
    table = main_table(test, entries)
    assert [row[table.header.index("Gap closed %")] for row in table.rows] == [None, None, closed]


def test_ten_words_get_no_test_and_no_interval(tmp_path):
    test, entries = scored_set(tmp_path, 2, 5, lora=[2, 2], ours=[0, 1])
    assert difference(test, entries["ours"].scored, entries["lora"].scored) == [
        -30,
        None,
        4,
        None,
        None,
    ]


def test_an_extra_time_within_the_spread_has_only_its_range():
    assert extra_time([0.86, 1.2, 0.8], [1, 1, 1]) == [None, "(-20.0, 20.0)"]
    assert extra_time([1.1, 2.4, 1.3], [1, 2, 1]) == [pytest.approx(20), "(10.0, 30.0)"]


def test_users_text_stays_text_in_latex():
    table = ResultTable(["A & B", "WER %"], [[r"[x] \input{a}_$#~^>", -1.25], ["Oost-1", None]])
    assert table.latex().splitlines() == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"A \& B & WER \% \\",
        r"\midrule",
        r"{[}x] \textbackslash{}input\{a\}\_\$\#\textasciitilde{}\textasciicircum{}"
        r"\textgreater{} & $-$1.2 \\",
        r"Oost-1 & - \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
