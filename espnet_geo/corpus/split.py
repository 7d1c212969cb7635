"""The paper's split: by region, with no speaker, place or recording on two sides."""

import logging
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from enum import StrEnum
from random import Random

from espnet_geo.errors import InputError, Problems
from espnet_geo.formats.utterance import SETS, SPEED_PREFIX, Utterance
from espnet_geo.grouping import group_by
from espnet_geo.text import name_key

HELD_OUT_SHARE = 0.1

log = logging.getLogger(__name__)
Group = list[Utterance]
Tie = tuple[str, Hashable]


class Unit(StrEnum):
    """What two sets do not share, from the safest down. Each rules out the later ones too."""

    PLACE = "place"
    SPEAKER = "speaker"
    RECORDING = "recording"
    STRETCH = "stretch"


_MAY_SHARE = {
    Unit.PLACE: (),
    Unit.SPEAKER: ("place",),
    Unit.RECORDING: ("place", "speaker"),
    Unit.STRETCH: ("place", "speaker", "recording", "audio"),
}


def _ties(utterance: Utterance, unit: Unit) -> list[Tie]:
    """A village is known by its name too, as two rows may round its coordinates differently."""
    ties = [
        ("speaker", name_key(SPEED_PREFIX.sub("", utterance.speaker))),
        ("recording", utterance.session),
        ("audio", utterance.audio),
        ("place", utterance.place),
        ("place", name_key(utterance.place_name)),
    ]
    return [(kind, value) for kind, value in ties if value and kind not in _MAY_SHARE[unit]]


def _alike(utterances: Iterable[Utterance]) -> Iterable[Group]:
    """Utterances with the same ties."""
    return group_by(utterances, lambda u: (u.speaker, u.recording, u.place, u.place_name)).values()


def inseparable_groups(utterances: Sequence[Utterance], unit: Unit = Unit.PLACE) -> list[Group]:
    """Utterances that a chain of shared speakers, recordings and places ties together."""
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    tied = DisjointSet()
    alike = list(_alike(sorted(utterances, key=lambda utterance: utterance.id)))
    for own in alike:
        first, *others = _ties(own[0], unit)
        tied.add(first)
        for other in others:
            tied.add(other)
            tied.merge(first, other)
    groups = group_by(alike, lambda own: tied[_ties(own[0], unit)[0]]).values()
    return [[utterance for own in group for utterance in own] for group in groups]


def _recordings(utterances: Sequence[Utterance]) -> int:
    return len({u.session for u in {u.recording: u for u in utterances}.values()})


def _take(groups: list[Group], recordings: float, leave: int) -> list[Utterance]:
    """Remove groups until they hold about that many recordings: at least one, if any can go."""
    taken: list[Utterance] = []
    count = 0
    for index in reversed(range(len(groups))):
        size = _recordings(groups[index])
        if len(groups) > leave and count + size / 2 <= recordings:
            taken += groups.pop(index)
            count += size
    if not taken and len(groups) > leave:
        taken = groups.pop(min(range(len(groups)), key=lambda index: _recordings(groups[index])))
    return taken


def rule_applied(utterances: Sequence[Utterance], min_recordings: int) -> str:
    """What `split_corpus` does with this corpus, in words."""
    regions = group_by(utterances, lambda utterance: utterance.region).values()
    if max(map(_recordings, regions)) < min_recordings:
        return f"No region has {min_recordings} recordings, so all are split 80/10/10 together."
    return (
        f"A region with {min_recordings} recordings is split 80/10/10. "
        "A smaller one is not trained on, and gives 10% to the test set."
    )


def split_corpus(
    utterances: Sequence[Utterance], min_recordings: int, seed: int
) -> dict[str, list[Utterance]]:
    """A region with `min_recordings` is split 80/10/10; a smaller one only gives 10% to test.

    With under three places that share nothing, a set stays empty.
    """
    regions = group_by(utterances, lambda utterance: utterance.region)
    small = {region for region, own in regions.items() if _recordings(own) < min_recordings}

    def home(group: Group) -> str:
        # A group that reaches into a small region must stay out of training.
        counts = Counter(utterance.region for utterance in group)
        return "" if small == regions.keys() else max(counts, key=lambda r: (r in small, counts[r]))

    sets: dict[str, list[Utterance]] = {name: [] for name in SETS}
    for region, groups in sorted(group_by(inseparable_groups(utterances), home).items()):
        Random(f"{seed} {region}").shuffle(groups)
        share = HELD_OUT_SHARE * sum(map(_recordings, groups))
        sets["test"] += _take(groups, share, leave=0 if region in small else 1)
        if region not in small:
            sets["dev"] += _take(groups, share, leave=1)
            sets["train"] += [utterance for group in groups for utterance in group]
    return sets


def refuse_travelling_speaker(utterances: Sequence[Utterance]) -> None:
    """Such a speaker is why a corpus with many places cannot be split by place."""
    visits = Counter(speaker for speaker, _ in {(u.speaker, u.place) for u in utterances})
    speaker = max(sorted(visits), key=visits.__getitem__)
    if visits[speaker] >= len(SETS):
        raise InputError(
            f"no place can be held out, as {speaker} speaks at {visits[speaker]} places: "
            "give each person a name of their own, or name an interviewer in --interviewers"
        )


def split_speakers(utterances: Sequence[Utterance], seed: int) -> dict[str, list[Utterance]]:
    """80/10/10, for a corpus with no places."""
    groups, share = inseparable_groups(utterances), HELD_OUT_SHARE * _recordings(utterances)
    Random(seed).shuffle(groups)
    held_out = {"test": _take(groups, share, leave=2), "dev": _take(groups, share, leave=1)}
    return {"train": [utterance for group in groups for utterance in group], **held_out}


def hold_out_dev(utterances: Sequence[Utterance], seed: int) -> dict[str, list[Utterance]]:
    """Standard speech is never scored, so any twentieth of it will do for validation."""
    if len(utterances) < 2:
        raise InputError("the standard speech needs at least two utterances")
    shuffled = Random(seed).sample(utterances, len(utterances))
    size = max(1, len(shuffled) // 20)
    return {"train": shuffled[size:], "dev": shuffled[:size]}


def find_leaks(
    sets: Mapping[str, Sequence[Utterance]], problems: Problems, unit: Unit = Unit.PLACE
) -> None:
    first_set: dict[Tie, str] = {}
    for name, utterances in sets.items():
        if not utterances:
            problems.add(f"the {name} set is empty")
        ties = {tie: u for u, *_ in _alike(utterances) for tie in _ties(u, unit)}
        for tie, utterance in ties.items():
            if (other := first_set.setdefault(tie, name)) != name:
                shared = f"{utterance.where}: {tie[0]} `{tie[1]}`"
                problems.add(f"{shared} is in both {other} and {name}; keep it in one")


def apart_from(turns: Sequence[Utterance], held_out: Sequence[Utterance], unit: Unit) -> Group:
    """The turns that may be trained on without a leak."""
    unit = Unit.RECORDING if unit is Unit.STRETCH else unit
    taken = {tie for first, *_ in _alike(held_out) for tie in _ties(first, unit)}
    return [turn for turn in turns if taken.isdisjoint(_ties(turn, unit))]


def refuse_leaks(sets: Mapping[str, Sequence[Utterance]], unit: Unit = Unit.PLACE) -> None:
    problems = Problems()
    find_leaks(sets, problems, unit)
    problems.raise_if_any()


def widest_unit(train: Sequence[Utterance], held_out: Sequence[Utterance]) -> Unit:
    """The safest unit by which two sets are in fact apart."""
    has_places = all(u.place or u.place_name for u in held_out)
    for unit in Unit:
        find_leaks({"train": train, "held out": held_out}, problems := Problems(), unit)
        if not problems.messages and (has_places or unit is not Unit.PLACE):
            return unit
    return Unit.STRETCH
