"""Which split a corpus gets: its own, the paper's, or the safest that it allows."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from espnet_geo.corpus import split
from espnet_geo.corpus.provenance import read_provenance
from espnet_geo.corpus.small_split import hold_out
from espnet_geo.corpus.split import Unit
from espnet_geo.errors import InputError
from espnet_geo.formats.utterance import SETS, Utterance

LEAST_PLACES = 3  # in the training set, for gates and heads to be trained
LEAST_HELD_OUT = 9  # places, for a radius that holds nine times in ten
HELD_OUT_BY = "held out by"  # among the choices of a dev or test directory
# What a held-out set shares with the training set, and so cannot show.
CLAIMS = {
    Unit.PLACE: "No speaker or place in it was trained on.",
    Unit.SPEAKER: "No speaker in it was trained on, going by the corpus's names, and a file that "
    "names nobody counts as a new speaker. It cannot show how the model does in another place.",
    Unit.RECORDING: "No recording in it was trained on, but its speakers may have been. "
    "It cannot show how the model does on a new speaker or in another place.",
    Unit.STRETCH: "No stretch of it was trained on, but the rest of its recordings was. It cannot "
    "show how the model does on a new recording, a new speaker or in another place.",
}


def held_out_by(folder: Path) -> Unit:
    """The unit by which a dev or test directory was kept apart from the training set."""
    return Unit(read_provenance(folder).choices.get(HELD_OUT_BY, Unit.PLACE))


class Split(NamedTuple):
    sets: dict[str, list[Utterance]]
    units: dict[str, Unit]  # by which dev and test are kept apart from train
    rule: str


def _own_split(turns: Sequence[Utterance], seed: int, trained: Collection[str]) -> Split:
    sets = {name: [turn for turn in turns if turn.subset == name] for name in SETS}
    if leaked := [turn for turn in sets["dev"] + sets["test"] if turn.id in trained]:
        raise InputError(
            f"{leaked[0].where}: is in {leaked[0].subset}, but the backbone was trained on it "
            f"({len(leaked)} such turns); move them to train"
        )
    split.refuse_leaks({name: own for name, own in sets.items() if own or name != "dev"})
    widest = Unit.PLACE if all(turn.place or turn.place_name for turn in turns) else Unit.SPEAKER
    units, rule = {"dev": widest, "test": widest}, "The corpus's own split is kept."
    if not sets["dev"]:
        sets["train"], sets["dev"], units["dev"] = hold_out(sets["train"], "dev", seed, trained)
        rule += " It has no dev set, so a tenth of its training set became one."
    return Split(sets, units, rule)


def _safest_split(turns: Sequence[Utterance], seed: int, trained: Collection[str]) -> Split:
    rest, test, test_unit = hold_out(turns, "test", seed, trained)
    train, dev, dev_unit = hold_out(rest, "dev", seed, trained)
    rule = (
        f"About a tenth is held out for test, by {test_unit}, and a tenth for dev, by {dev_unit}: "
        f"the safest split that leaves enough to train on. The data seed is {seed}."
    )
    if trained:
        rule += f" The {len(trained):,} turns that the backbone was trained on stay in train."
    sets = {"train": train, "dev": dev, "test": test}
    return Split(sets, {"dev": dev_unit, "test": test_unit}, rule)


def choose_split(
    turns: Sequence[Utterance],
    min_recordings: int,
    seed: int,
    trained: Collection[str] = (),
    least_train_share: float = 0.0,
) -> Split:
    """Split into train, dev and test.

    `trained` has the ids of turns that may not be held out. The paper's split is passed over if
    it gives training less than `least_train_share` of the three sets' speech.
    """
    if any(turn.subset for turn in turns):
        return _own_split(turns, seed, trained)
    if all(turn.place for turn in turns) and not trained:
        sets = split.split_corpus(turns, min_recordings, seed)
        seconds = {name: sum(turn.seconds for turn in own) for name, own in sets.items()}
        if not all(sets.values()):
            split.refuse_travelling_speaker(turns)
        elif seconds["train"] >= least_train_share * sum(seconds.values()):
            rule = f"{split.rule_applied(turns, min_recordings)} The data seed is {seed}."
            return Split(sets, {"dev": Unit.PLACE, "test": Unit.PLACE}, rule)
    return _safest_split(turns, seed, trained)
