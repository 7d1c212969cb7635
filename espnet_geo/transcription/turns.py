"""Who speaks when, from an annotation's tiers."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from espnet_geo.audio.reading import MAX_OVERSHOOT_SECONDS
from espnet_geo.errors import InputError, Problems
from espnet_geo.formats.annotation import Annotation, Segment, Tier
from espnet_geo.formats.tiers import DETAIL_TIER, NOT_SPEECH, SLOT_LABEL, choose_tiers, label_of
from espnet_geo.grouping import group_by
from espnet_geo.text import clean_text

_SILENCES = re.compile(r"silen(t|ce)|sil|sp|<p:>|<sil>|pause|#", re.IGNORECASE)
_NAMES_SPEAKERS = re.compile(r"(speaker|spreker|turn)s?|diari[sz]ation", re.IGNORECASE)


def _speakers(tier: Tier, is_alone: bool) -> list[str]:
    """Of each turn. A tier is one speaker's, unless its labels are their names."""
    labels = [clean_text(turn.text) for turn in tier.segments]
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


def _on_the_clock(annotation: Annotation, tiers: Sequence[Tier], seconds: float) -> list[Segment]:
    turns, problems = [], Problems()
    for tier in tiers:
        for turn, speaker in zip(tier.segments, _speakers(tier, len(tiers) == 1), strict=True):
            start, end = (round(time + annotation.offset, 3) for time in (turn.start, turn.end))
            if _SILENCES.fullmatch(turn.text):
                continue
            if end > seconds + MAX_OVERSHOOT_SECONDS:
                problems.add(
                    f"{annotation.path}:{turn.line}: runs to {end:g} s, but the audio ends at "
                    f"{seconds:g} s; fix the times"
                )
            start, end = (min(max(0, time), seconds) for time in (start, end))
            turns.append(Segment(start, end, turn.text, speaker=speaker))
    problems.raise_if_any()
    return turns


def turns_of(annotation: Annotation, tiers: Sequence[str] | None, seconds: float) -> list[Segment]:
    timed = _on_the_clock(annotation, choose_tiers(annotation, tiers, for_text=False), seconds)
    turns = (replace(turn, text="") for turn in timed if turn.seconds > 0)
    return [turn for own in group_by(turns, lambda t: t.speaker).values() for turn in _joined(own)]


def texts_of(annotation: Annotation, tiers: Sequence[str] | None, seconds: float) -> list[Segment]:
    """The timed texts of a transcript, on the audio's clock."""
    filled = [
        replace(
            tier,
            segments=[s for s in tier.segments if s.text and not _SILENCES.fullmatch(s.text)],
            parent="",
        )
        for tier in annotation.tiers
        if tiers or not (DETAIL_TIER.fullmatch(tier.name) or NOT_SPEECH.match(tier.name))
    ]
    chosen = choose_tiers(replace(annotation, tiers=filled), tiers, for_text=False)
    return sorted(_on_the_clock(annotation, chosen, seconds), key=lambda turn: turn.start)


def speakers_in(annotation: Annotation, tiers: Sequence[str] | None) -> set[str]:
    try:
        return {turn.speaker for turn in turns_of(annotation, tiers, math.inf)}
    except InputError:  # which its recording reports
        return set(map(label_of, annotation.tiers))
