"""The paper's split: by region, with no speaker, place or recording on two sides."""

import logging
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from random import Random

from scipy.cluster.hierarchy import DisjointSet

from espnet_geo.data.utterance import Utterance, group_by
from espnet_geo.errors import InputError, Problems

SETS = ("train", "dev", "test")
HELD_OUT_SHARE = 0.1

log = logging.getLogger(__name__)
Group = list[Utterance]


def _ties(utterance: Utterance) -> list[tuple[str, Hashable]]:
    ties = [
        ("speaker", utterance.speaker),
        ("recording", utterance.recording),
        ("place", utterance.place),
    ]
    return [(kind, value) for kind, value in ties if value is not None]


def inseparable_groups(utterances: Sequence[Utterance]) -> list[Group]:
    """Utterances that a chain of shared speakers, recordings and places ties together."""
    tied = DisjointSet()
    for utterance in utterances:
        first, *others = _ties(utterance)
        tied.add(first)
        for other in others:
            tied.add(other)
            tied.merge(first, other)
    ordered = sorted(utterances, key=lambda utterance: utterance.id)
    return list(group_by(ordered, lambda utterance: tied[_ties(utterance)[0]]).values())


def _recordings(utterances: Sequence[Utterance]) -> int:
    return len({utterance.recording for utterance in utterances})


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


def split_corpus(
    utterances: Sequence[Utterance], min_recordings: int, seed: int
) -> dict[str, list[Utterance]]:
    """A region with `min_recordings` is split 80/10/10; a smaller one only gives 10% to test."""
    regions = group_by(utterances, lambda utterance: utterance.region)
    small = {region for region, said in regions.items() if _recordings(said) < min_recordings}
    if small == regions.keys():
        log.warning(
            f"No region has {min_recordings} recordings, so all are split 80/10/10 together."
        )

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
    if empty := [name for name in SETS if not sets[name]]:
        raise InputError(
            f"the split leaves {' and '.join(empty)} empty; a trained region needs "
            "three places that share no speaker and no recording"
        )
    return sets


def hold_out_dev(utterances: Sequence[Utterance], seed: int) -> dict[str, list[Utterance]]:
    """Standard speech is never scored, so any twentieth of it will do for validation."""
    if len(utterances) < 2:
        raise InputError("the standard speech needs at least two utterances")
    shuffled = Random(seed).sample(utterances, len(utterances))
    size = max(1, len(shuffled) // 20)
    return {"train": shuffled[size:], "dev": shuffled[:size]}


def refuse_leaks(sets: Mapping[str, Sequence[Utterance]]) -> None:
    problems = Problems()
    first_set: dict[tuple[str, Hashable], str] = {}
    for name, utterances in sets.items():
        if not utterances:
            problems.add(f"the {name} set is empty")
        for tie, utterance in {tie: u for u in utterances for tie in _ties(u)}.items():
            if (other := first_set.setdefault(tie, name)) != name:
                problems.add(
                    f"{utterance.where}: {tie[0]} `{tie[1]}` "
                    f"is in both {other} and {name}; keep it in one"
                )
    problems.raise_if_any()
