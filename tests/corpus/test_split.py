from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from espnet_geo.corpus.choose_split import choose_split
from espnet_geo.corpus.split import Unit, inseparable_groups, refuse_leaks, split_corpus
from espnet_geo.errors import InputError
from espnet_geo.formats.utterance import Utterance
from espnet_geo.geo.places import Place


def corpus(**sizes):
    regions = [region for region, size in sizes.items() for _ in range(size)]
    return [
        Utterance(
            f"u{n}",
            f"r{n}",
            Path(f"{n}.wav"),
            end=10,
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


def test_a_small_corpus_is_split_whole_and_told_so():
    split = choose_split(corpus(a=20, b=10), 50, 0)
    assert [len(members) for members in split.sets.values()] == [24, 3, 3]
    assert "No region has 50 recordings" in split.rule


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
    sets = choose_split(turns, 50, seed=0).sets
    assert sizes(sets, "a") == [27, 3, 5]
    assert sets["test"] == turns[30:]


def test_the_speaker_who_ties_a_corpus_together_is_named():
    with pytest.raises(InputError, match="A speaks at 9 places"):
        choose_split([replace(utterance, speaker="A") for utterance in corpus(a=9)], 50, 0)


def interviews(*speakers, turns=20, **fields):
    """A recording for each name, with turns of 5 s."""
    return [
        Utterance(f"r{r}-{n:02d}", f"r{r}", Path(f"{r}.wav"), 6 * n, 6 * n + 5, "ja", who, **fields)
        for r, who in enumerate(speakers)
        for n in range(turns)
    ]


@pytest.mark.parametrize(
    ("turns", "dev", "test"),
    [
        (interviews(*"abcdefghij"), Unit.SPEAKER, Unit.SPEAKER),
        (interviews(*"abcdefghij", place=Place(51, 4)), Unit.SPEAKER, Unit.SPEAKER),
        (interviews(*"ababababab"), Unit.RECORDING, Unit.RECORDING),
        (interviews(*"abc"), Unit.STRETCH, Unit.SPEAKER),
        (interviews(*"ab", place=Place(51, 4)), Unit.STRETCH, Unit.STRETCH),
        (interviews("a", turns=3), Unit.STRETCH, Unit.STRETCH),
    ],
)
def test_a_small_project_gets_the_safest_split_that_it_allows(turns, dev, test):
    assert choose_split(turns, 50, 0).units == {"dev": dev, "test": test}


def test_three_villages_leave_most_speech_for_training_where_that_is_asked():
    turns = [replace(u, place=Place(51, ord(u.speaker) / 20)) for u in interviews(*"abc")]
    assert len(choose_split(turns, 50, 0).sets["train"]) == 20
    split = choose_split(turns, 50, 0, least_train_share=0.5)
    assert (len(split.sets["train"]), split.units["test"]) == (36, Unit.PLACE)


@pytest.mark.parametrize("seed", range(40))
def test_any_small_split_is_whole_keeps_its_claim_and_holds_out_nothing_trained(seed):
    rng = Random(seed)
    names = [rng.choice("abcdef"[: rng.randint(1, 6)]) for _ in range(rng.randint(1, 8))]
    turns = interviews(*names, turns=rng.randint(8, 30))
    trained = {turn.id for turn in turns[: rng.choice([0, len(turns) // 2])]}
    sets, units, _ = choose_split(turns, 50, seed, trained)
    assert sorted(u.id for own in sets.values() for u in own) == sorted(u.id for u in turns)
    assert {u.id for u in sets["train"]} > trained
    for name, unit in units.items():
        assert sets[name]
        for column in {Unit.SPEAKER: ["speaker"], Unit.RECORDING: ["recording"]}.get(unit, []):
            one, other = ({getattr(u, column) for u in sets[part]} for part in ("train", name))
            assert not one & other


def test_what_leaves_nothing_to_hold_out_is_refused():
    with pytest.raises(InputError, match="three separate turns"):
        choose_split(interviews("a", turns=2), 50, 0)
    turns = interviews("a", "b")
    with pytest.raises(InputError, match="trained on nearly all"):
        choose_split(turns, 50, 0, {turn.id for turn in turns})
    own = [replace(u, subset="train" if u.speaker == "a" else "test") for u in turns]
    assert choose_split(own, 50, 0).units["dev"] is Unit.STRETCH
    with pytest.raises(InputError, match="is in test, but the backbone was trained on it"):
        choose_split(own, 50, 0, {turns[-1].id})
