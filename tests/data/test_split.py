from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from espnet_geo.data.split import inseparable_groups, own_split, refuse_leaks, split_corpus
from espnet_geo.data.utterance import Utterance
from espnet_geo.errors import InputError
from espnet_geo.geo.places import Place


def corpus(**sizes):
    regions = [region for region, size in sizes.items() for _ in range(size)]
    return [
        Utterance(
            f"u{n}",
            f"r{n}",
            Path(f"{n}.wav"),
            speaker=f"s{n}",
            place=Place(51, n / 100),
            region=region,
        )
        for n, region in enumerate(regions)
    ]


def sizes(sets, region):
    return [sum(u.region == region for u in members) for members in sets.values()]


def test_the_papers_rule():
    sets = split_corpus(corpus(large=50, small=49), 50, seed=0)
    assert sizes(sets, "large") == [40, 5, 5]
    assert sizes(sets, "small") == [0, 0, 5]


def test_the_seed_decides_and_line_order_does_not():
    utterances = corpus(large=60)
    assert split_corpus(utterances, 50, 0) == split_corpus(utterances[::-1], 50, 0)
    assert split_corpus(utterances, 50, 0) != split_corpus(utterances, 50, 1)


@pytest.mark.parametrize("seed", range(20))
def test_nothing_crosses_the_split_when_speakers_and_places_recur(seed):
    rng, utterances = Random(seed), corpus(a=60, b=70, small=20)
    for field in ("speaker", "place") * 20:
        one, other = rng.sample(range(len(utterances)), 2)
        utterances[one] = replace(utterances[one], **{field: getattr(utterances[other], field)})
    sets = split_corpus(utterances, 50, seed)
    for field in ("speaker", "place"):
        values = [{getattr(u, field) for u in members} for members in sets.values()]
        assert sum(map(len, values)) == len(set().union(*values))
    assert sizes(sets, "small")[:2] == [0, 0]


def test_a_small_corpus_is_split_whole_and_told_so(caplog):
    assert [len(members) for members in split_corpus(corpus(a=20, b=10), 50, 0).values()] == [
        24,
        3,
        3,
    ]
    assert "No region has 50 recordings" in caplog.text
    with pytest.raises(InputError, match="three places"):
        split_corpus(corpus(a=2), 50, 0)


@pytest.mark.parametrize("field", ["speaker", "place"])
def test_a_speaker_or_village_in_train_and_test_is_refused(field):
    one, other = corpus(a=2)
    with pytest.raises(InputError, match=f"{field} .* both train and test"):
        refuse_leaks({"train": [one], "test": [replace(other, **{field: getattr(one, field)})]})


def test_a_village_or_speaker_written_in_two_ways_stays_on_one_side():
    one, other = corpus(a=2)
    for alike in ({"place_name": "Gent"}, {"speaker": "An"}):
        shouted = {field: value.upper() for field, value in alike.items()}
        assert len(inseparable_groups([replace(one, **alike), replace(other, **shouted)])) == 1


def test_an_own_split_without_dev_gives_a_tenth_of_its_training_set():
    turns = [replace(u, subset="train" if n < 30 else "test") for n, u in enumerate(corpus(a=35))]
    sets = own_split(turns, seed=0)
    assert sizes(sets, "a") == [27, 3, 5]
    assert sets["test"] == turns[30:]


def test_the_speaker_who_ties_a_corpus_together_is_named():
    with pytest.raises(InputError, match="A speaks at 9 places"):
        split_corpus([replace(utterance, speaker="A") for utterance in corpus(a=9)], 50, 0)
