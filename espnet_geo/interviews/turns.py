"""Who speaks when, from an annotation's tiers."""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from espnet_geo.data.audio import MAX_OVERSHOOT_SECONDS
from espnet_geo.data.readers.tiers import Tier, Transcript
from espnet_geo.data.readers.transcripts import (
    NOT_SPEECH,
    SLOT_LABEL,
    label_of,
    matches,
    tier_listing,
)
from espnet_geo.data.text import clean_text
from espnet_geo.data.utterance import group_by
from espnet_geo.errors import InputError, Problems
from espnet_geo.interviews.inputs import Annotation
from espnet_geo.interviews.interview import Segment

# Two tiers that share more of their time than this describe the same speech.
MOST_OVERLAP = 0.6
_SILENCES = re.compile(r"silen(t|ce)|sil|sp|<p:>|<sil>|pause|#", re.IGNORECASE)
_NAMES_SPEAKERS = re.compile(r"(speaker|spreker|turn)s?|diari[sz]ation", re.IGNORECASE)


def _overlap(one: Tier, other: Tier) -> float:
    """The share of the sparser tier's turns whose middle lies in a turn of the other."""
    sparse, dense = (
        np.array(sorted((turn.start, turn.end or 0) for turn in tier.turns))
        for tier in sorted((one, other), key=lambda t: sum((x.end or 0) - x.start for x in t.turns))
    )
    middles = sparse.mean(axis=1)
    before = np.searchsorted(dense[:, 0], middles) - 1
    return float(((before >= 0) & (middles < dense[before, 1])).mean())


def _chosen(transcript: Transcript, patterns: Sequence[str] | None) -> list[Tier]:
    filled = [tier for tier in transcript.tiers if tier.turns]
    if patterns:
        tiers = [tier for tier in filled if matches([tier.name, tier.kind], patterns)]
        if filled and not tiers:
            raise InputError(f"no tier matches --tiers; {tier_listing(transcript)}")
        return tiers
    tiers = [
        tier
        for tier in filled
        if not tier.parent and (tier.name[:3] == "ref" or not NOT_SPEECH.match(tier.name))
    ]
    for one, other in combinations(tiers, 2):
        named = one.participant and other.participant
        if label_of(one) == label_of(other) or (not named and _overlap(one, other) > MOST_OVERLAP):
            raise InputError(f"{tier_listing(transcript)}; choose those with turns with --tiers")
    return tiers


def _speakers(tier: Tier, is_alone: bool) -> list[str]:
    """Of each turn. A tier is one speaker's, unless its labels are their names."""
    labels = [clean_text(turn.text) for turn in tier.turns]
    short = all(1 <= len(label.split()) <= 2 for label in labels)
    if is_alone and _NAMES_SPEAKERS.fullmatch(tier.name) and short:
        return labels
    name = label_of(tier)
    unnamed = SLOT_LABEL.fullmatch(name) or name in ("silences", "ref", "segments", "turns")
    return ["" if is_alone and unnamed and not tier.participant else name] * len(labels)


def _joined(turns: list[Segment]) -> Iterator[Segment]:
    """One speaker's turns, with those that overlap as one."""
    last, *rest = sorted(turns, key=lambda turn: turn.start)
    for turn in rest:
        if turn.start < last.end:
            last.end = max(last.end, turn.end)
        else:
            yield last
            last = turn
    yield last


def turns_of(annotation: Annotation, tiers: Sequence[str] | None, seconds: float) -> list[Segment]:
    (transcript, offset), turns, problems = annotation, [], Problems()
    for tier in (chosen := _chosen(transcript, tiers)):
        for turn, speaker in zip(tier.turns, _speakers(tier, len(chosen) == 1), strict=True):
            start, end = (round(time + offset, 3) for time in (turn.start, turn.end or 0))
            if _SILENCES.fullmatch(turn.text):
                continue
            if end > seconds + MAX_OVERSHOOT_SECONDS:
                problems.add(
                    f"{transcript.path}:{turn.line}: runs to {end:g} s, but the audio ends at "
                    f"{seconds:g} s; mend the times"
                )
            elif max(0, start) < min(end, seconds):
                turns.append(Segment(max(0, start), min(end, seconds), speaker))
    problems.raise_if_any()
    return [turn for own in group_by(turns, lambda t: t.speaker).values() for turn in _joined(own)]
