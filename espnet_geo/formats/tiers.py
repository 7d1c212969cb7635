"""Tiers: whose they are, which to read, and the new ones that ELAN and Praat both get."""

import re
from bisect import bisect
from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import chain, combinations, count
from typing import NamedTuple

from espnet_geo.errors import InputError, nearest
from espnet_geo.formats.annotation import Annotation, Segment, Tier, Word
from espnet_geo.grouping import group_by
from espnet_geo.text import clean_text

FIRST_VOICE = "speaker1"  # of those that `transcribe` finds, the one who speaks most
# Labels that mean another person in each file.
SLOT_LABEL = re.compile(
    r"(speaker|spreker|spk|informant|tier)[\W_]?[a-z\d]?|speaker\d\d|[a-z]?|default|speech|words?|text|tx"
    r"|transcript(ion)?|utterances?|phrases?|sentences?|ort|orthography|unknown"
    r"|(asr|aligned)\d*|channel \d+",
    re.IGNORECASE,
)
NOT_SPEECH = re.compile(
    r"(ref|ft|notes?|gloss)\b|comment|opmerking|translat|vertaling", re.IGNORECASE
)
# How the tiers of `transcribe` and of `align` start, and those of them that hold no transcript.
DECODED, ALIGNED = "asr", "aligned"
DETAIL_TIER = re.compile(rf"({DECODED}|{ALIGNED})\d*-(words|confidence|doubt)(@.*)?")
# Two tiers that share more of their time than this describe the same speech.
MOST_OVERLAP = 0.6


def matches(names: Collection[str], patterns: Sequence[str] | None) -> bool:
    """Whether a pattern fits one of the names, as it stands or with wildcards."""
    keys = [clean_text(name).casefold() for name in names if name]
    wanted = [clean_text(pattern).casefold() for pattern in patterns or ()]
    return any(key == pattern or fnmatchcase(key, pattern) for key in keys for pattern in wanted)


def refuse_unmatched(flag: str, patterns: Sequence[str] | None, names: Collection[str]) -> None:
    for pattern in patterns or ():
        if names and not matches(names, [pattern]):
            some = ", ".join(sorted(filter(None, names))[:20])
            hint = nearest(pattern, names)
            raise InputError(
                f"{flag} {pattern!r} matches nothing{hint}; there are {some or 'none'}"
            )


def label_of(tier: Tier) -> str:
    """Whose tier it is. ELAN's users write `tx@Anna`, and aligners `Anna - words`."""
    return clean_text(tier.participant or tier.name.rpartition("@")[2].rsplit(" - ", 1)[0])


def tier_listing(annotation: Annotation) -> str:
    tiers = [f"{tier.name!r} ({len(tier.segments)})" for tier in annotation.tiers if tier.segments]
    return f"the tiers with text in {annotation.path.name} are {', '.join(tiers)}"


def choose_tiers(
    annotation: Annotation, patterns: Sequence[str] | None, for_text: bool
) -> list[Tier]:
    """The tiers that `patterns` name, or else the evident ones: for their text, or their times."""
    filled = [tier for tier in annotation.tiers if tier.segments or (for_text and tier.faults)]
    if patterns:
        chosen = [tier for tier in filled if matches([tier.name, tier.kind], patterns)]
        if not chosen and not all(tier.interviewer for tier in filled):
            raise InputError(f"no tier matches --tiers; {tier_listing(annotation)}")
        return chosen
    evident = _text_tiers(filled, bool(annotation.layer)) if for_text else _turn_tiers(filled)
    if evident is None:
        raise InputError(f"{tier_listing(annotation)}; choose with --tiers")
    return evident


def _text_tiers(tiers: list[Tier], is_folia: bool) -> list[Tier] | None:
    informants = [tier for tier in tiers if not tier.interviewer]
    interviewers = [tier for tier in tiers if tier.interviewer]
    if named := [tier for tier in informants if "tier" in tier.listed_as]:
        return named + interviewers
    one_each = len(informants) < 2 or all(tier.participant for tier in informants)
    has_notes = any(NOT_SPEECH.match(tier.name.partition("@")[0]) for tier in informants)
    if is_folia or (one_each and not has_notes):
        return informants + interviewers
    listed = [tier for tier in informants if "speaker" in tier.listed_as]
    return listed + interviewers if listed else None


def _turn_tiers(tiers: list[Tier]) -> list[Tier] | None:
    """A `ref` tier has no speech as its text, but it has the times."""
    roots = (tier for tier in tiers if not tier.parent)
    tiers = [tier for tier in roots if tier.name[:3] == "ref" or not NOT_SPEECH.match(tier.name)]
    for one, other in combinations(tiers, 2):
        named = one.participant and other.participant
        if label_of(one) == label_of(other) or (not named and _overlap(one, other) > MOST_OVERLAP):
            return None
    return tiers


def _overlap(*tiers: Tier) -> float:
    """The share of the sparser tier's segments whose middle lies in one of the other."""
    sparse, dense = sorted(tiers, key=lambda tier: sum(s.seconds for s in tier.segments))
    return 1 - len(outside(sparse.segments, dense.segments)) / len(sparse.segments)


def outside(segments: Sequence[Segment], others: Sequence[Segment]) -> list[Segment]:
    """The segments whose middle lies in none of the others."""
    starts, ends = sorted(s.start for s in others), sorted(s.end for s in others)
    return [s for s in segments if bisect(starts, s.middle) == bisect(ends, s.middle)]


class SpeakerTiers(NamedTuple):
    speaker: str
    prefix: str
    segments: list[Segment]

    def name(self, kind: str = "") -> str:
        """That of the text, or of its `words`, their `confidence`, or its `doubt`."""
        return self.prefix + (f"-{kind}" if kind else "") + (self.speaker and f"@{self.speaker}")

    @property
    def words(self) -> list[Word]:
        words = (word for segment in self.segments for word in segment.words)
        return [word for word in words if word.end > word.start]

    @property
    def doubtful(self) -> list[Segment]:
        return [segment for segment in self.segments if segment.doubt]


def new_tiers(
    segments: Sequence[Segment], taken: Collection[str], prefix: str
) -> Iterator[SpeakerTiers]:
    """Tiers for each speaker's segments, under names that are not `taken`."""
    prefixes = chain([prefix], (f"{prefix}{number}" for number in count(2)))
    prefix = next(p for p in prefixes if not any(name.startswith(p) for name in taken))
    lasting = (segment for segment in segments if segment.seconds)
    for speaker, own in (group_by(lasting, lambda s: s.speaker) or {"": []}).items():
        yield SpeakerTiers(speaker, prefix, own)
