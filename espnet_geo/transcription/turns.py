"""Who speaks when, from an annotation's tiers."""

import math
import re
from collections.abc import Iterator, Sequence

from espnet_geo.audio.reading import MAX_OVERSHOOT_SECONDS
from espnet_geo.errors import InputError, Problems
from espnet_geo.formats.annotation import Annotation, Segment, Tier
from espnet_geo.formats.tiers import SLOT_LABEL, choose_tiers, label_of, refuse_unmatched
from espnet_geo.grouping import group_by
from espnet_geo.text import clean_text
from espnet_geo.transcription.options import TranscribeOptions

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


def turns_of(annotation: Annotation, tiers: Sequence[str] | None, seconds: float) -> list[Segment]:
    turns, problems = [], Problems()
    chosen = choose_tiers(annotation, tiers, for_text=False)
    for tier in chosen:
        for turn, speaker in zip(tier.segments, _speakers(tier, len(chosen) == 1), strict=True):
            start, end = (round(time + annotation.offset, 3) for time in (turn.start, turn.end))
            if _SILENCES.fullmatch(turn.text):
                continue
            if end > seconds + MAX_OVERSHOOT_SECONDS:
                problems.add(
                    f"{annotation.path}:{turn.line}: runs to {end:g} s, but the audio ends at "
                    f"{seconds:g} s; fix the times"
                )
            elif max(0, start) < min(end, seconds):
                turns.append(Segment(max(0, start), min(end, seconds), speaker=speaker))
    problems.raise_if_any()
    return [turn for own in group_by(turns, lambda t: t.speaker).values() for turn in _joined(own)]


def refuse_unknown_names(
    annotations: Sequence[Annotation], channels: int, options: TranscribeOptions
) -> None:
    """A misspelt tier would lose its speech, and a misspelt interviewer would get a place."""
    tiers = [tier for annotation in annotations for tier in annotation.tiers]
    refuse_unmatched("--tiers", options.tiers, {n for t in tiers for n in (t.name, t.kind)} or {""})
    if not options.interviewers:
        return
    speakers = {"", *(f"channel {n}" for n in range(1, channels + 1) if options.channels)}
    for annotation in annotations:
        try:
            speakers |= {turn.speaker for turn in turns_of(annotation, options.tiers, math.inf)}
        except InputError:  # which its recording reports
            speakers |= set(map(label_of, annotation.tiers))
    refuse_unmatched("--interviewers", options.interviewers, speakers)
