"""The safest split that a corpus allows, where the paper's does not fit it."""

import math
from collections.abc import Collection, Iterator, Sequence
from random import Random

from espnet_geo.corpus.split import HELD_OUT_SHARE, Group, Unit, inseparable_groups
from espnet_geo.errors import InputError
from espnet_geo.formats.utterance import Utterance
from espnet_geo.grouping import group_by

# Shares of the speech that could be held out. Past these, too little would be left to learn from,
# so a finer unit is held out. Only the test set's figures are reported, so it may take more.
MOST_SHARE = {"test": 0.4, "dev": 0.3}
MOST_SHARE_OF_TWO = 0.2  # or a model would learn from one speaker of the two that it is for
LEAST_OF_WANTED = 1 / 3


def _seconds(turns: Sequence[Utterance]) -> float:
    return sum(turn.seconds for turn in turns)


def _stretches(
    turns: Sequence[Utterance], seconds: float, trained: Collection[str]
) -> Iterator[Group]:
    """Each recording in stretches of about that length, cut where no turn goes on."""
    for own in group_by(turns, lambda turn: turn.session).values():
        stretch, length, reach = list[Utterance](), 0.0, -math.inf
        for turn in sorted(own, key=lambda turn: (turn.start, turn.id)):
            differs = stretch and (turn.id in trained) != (stretch[-1].id in trained)
            if (length >= seconds or differs) and turn.start >= reach - 0.001:
                yield stretch
                stretch, length = [], 0.0
            stretch.append(turn)
            length, reach = length + turn.seconds, max(reach, turn.start + turn.seconds)
        yield stretch


def _draw(groups: Sequence[Group], wanted: float) -> Group:
    """Groups, in their order, that add up to about `wanted` seconds; else the nearest one."""
    drawn, total = list[Utterance](), 0.0
    for group in groups:
        if total + (size := _seconds(group)) / 2 <= wanted:
            drawn += group
            total += size
    if total >= LEAST_OF_WANTED * wanted:
        return drawn
    larger = [group for group in groups if _seconds(group) >= LEAST_OF_WANTED * wanted]
    return min(larger, key=_seconds, default=drawn)


def hold_out(
    turns: Sequence[Utterance], name: str, seed: int, trained: Collection[str] = ()
) -> tuple[Group, Group, Unit]:
    """The rest, the set `name`, and the widest unit by which the two could be kept apart.

    The turns whose ids are in `trained` stay with the rest.
    """
    free = _seconds([turn for turn in turns if turn.id not in trained])
    wanted = min(HELD_OUT_SHARE * _seconds(turns), free / 4)
    has_places = all(turn.place or turn.place_name for turn in turns)
    for unit in Unit:
        if unit is Unit.PLACE and not has_places:
            continue
        if unit is Unit.STRETCH:
            groups = list(_stretches(turns, wanted / 2, trained))
        else:
            groups = inseparable_groups(turns, unit)
        most = free * (MOST_SHARE[name] if len(groups) > 2 else MOST_SHARE_OF_TWO)
        groups = [group for group in groups if not any(turn.id in trained for turn in group)]
        Random(f"{seed} {name}").shuffle(groups)
        held_out = _draw(groups, wanted)
        fits = LEAST_OF_WANTED * wanted <= _seconds(held_out) <= most
        if 0 < len(held_out) < len(turns) and (fits or unit is Unit.STRETCH):
            ids = {turn.id for turn in held_out}
            return [turn for turn in turns if turn.id not in ids], held_out, unit
    if trained:
        raise InputError(
            f"the backbone was trained on nearly all of this speech, which leaves no {name} set; "
            "correct some more"
        )
    raise InputError(f"too little speech for a {name} set; three separate turns are the least")
