"""`transcribe`'s own files as a corpus. Only what a person changed counts as a transcript."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, count, pairwise, takewhile
from pathlib import Path
from typing import Any

from espnet_geo.audio.reading import duration_of
from espnet_geo.corpus.findings import Dropped, Findings
from espnet_geo.errors import InputError
from espnet_geo.files import digest, read_state, short_digest
from espnet_geo.formats.annotation import Annotation, Segment
from espnet_geo.formats.pairing import Link
from espnet_geo.formats.tiers import ALIGNED, DETAIL_TIER, outside
from espnet_geo.grouping import group_by
from espnet_geo.text import clean_text

STATE, NAMES = ".espnet_geo", "names.json"
# A record of progress that lacks this knows only the last draft, so none of a superseded file.
EARLIER = "earlier_drafts"
DIGEST_LETTERS = 20
APPROVED = "*"
UNCORRECTED = "uncorrected draft"
NO_RECORD = "asr tier whose draft is unknown"
ADVICE = {
    UNCORRECTED: f"correct a segment, or approve it by adding {APPROVED}",
    NO_RECORD: "keep a TextGrid in the folder that `transcribe` wrote, or rename a tier that is "
    "all corrected",
}
# `transcribe` adds this to a name where a person has edited the earlier file.
LATER_DRAFT = re.compile(r"\.asr\d*$")
_TEXT_TIER = re.compile(r"asr\d*(@.*)?")
_CHANNEL = re.compile(r"channel (\d+)")


def draft_digests(texts: Iterable[str | None]) -> set[str]:
    return {short_digest(clean_text(text).encode(), DIGEST_LETTERS) for text in texts if text}


def record_path(state: Path, kind: str, name: str) -> Path:
    """Where an output folder keeps its record of that kind about a recording or a file."""
    return state / kind / f"{short_digest(name, DIGEST_LETTERS)}.json"


def written_record(state: Path, path: Path) -> Path:
    return record_path(state, "written", os.path.relpath(path, state.parent))


def state_above(path: Path) -> Path | None:
    """That of the nearest output folder around a file."""
    return next(filter(Path.is_dir, (folder / STATE for folder in path.parents)), None)


def is_output(path: Path) -> bool:
    """Whether `transcribe` wrote it, in whichever output folder it lies."""
    return any(written_record(folder / STATE, path).exists() for folder in path.parents)


def refuse_other_audio(annotation: Annotation, audio: Path) -> None:
    """Another recording may have taken the place of the one that a draft was made from."""
    state = state_above(annotation.path)
    if not (made_for := state and read_state(written_record(state, annotation.path)).get("audio")):
        return
    size, sha256, seconds = made_for
    # A converted copy has another size, and the same length.
    if audio.stat().st_size == size:
        is_other = digest(audio) != sha256
    else:
        is_other = abs(duration_of(audio, seconds) - seconds) > max(1, seconds / 100)
    if is_other:
        raise InputError(
            f"was drafted from another recording than {audio} now is; put that one back, "
            "or move this file to a folder with its audio"
        )


def drafts_in(progress: dict[str, Any]) -> set[str]:
    """Digests of all that any model wrote for a recording, from its record of progress."""
    interview = progress.get("interview", {})
    is_aligned = interview.get("made_with", {}).get("task") == ALIGNED  # a person's own text
    segments = [] if is_aligned else interview.get("segments", [])
    return {*progress.get(EARLIER, []), *draft_digests(s["text"] for s in segments)}


def inherited_drafts(original: Annotation) -> set[str]:
    """Those in a file that gives the turns. With no record, all its `asr` text counts as draft."""
    tiers = (tier for tier in original.tiers if _TEXT_TIER.fullmatch(tier.name))
    return original.drafts or draft_digests(turn.text for tier in tiers for turn in tier.segments)


def draft_marks() -> Iterator[str]:
    """What follows a recording's name in its first file, and in each later draft."""
    return chain(["", ".asr"], (f".asr{number}" for number in count(2)))


def superseded(folder: Path, name: str) -> Iterator[Path]:
    """A recording's edited files that a later draft follows."""
    for suffix in (".eaf", ".TextGrid"):
        paths = (folder / f"{name}{mark}{suffix}" for mark in draft_marks())
        yield from list(takewhile(Path.is_file, paths))[:-1]


class _Folders:
    """What output folders know of their files."""

    def __init__(self) -> None:
        self._names = cache(lambda state: read_state(state / NAMES))

    def complete(self, annotation: Annotation) -> int | None:
        """Add the drafts and the audio. Returns the one channel that was transcribed, if any."""
        if not (state := state_above(annotation.path)):
            return None
        stem = str(annotation.path.relative_to(state.parent).with_suffix(""))
        forms = (clean_text(stem), clean_text(LATER_DRAFT.sub("", stem)))
        name = next((form for form in forms if form in self._names(state)), None)
        if not (name and (progress := read_state(record_path(state, "progress", name)))):
            return None
        if EARLIER in progress or annotation.path not in superseded(state.parent, name):
            annotation.drafts |= drafts_in(progress)
        annotation.links.append(Link(Path(self._names(state)[name][0]).as_uri()))
        channel: int | None = progress.get("interview", {}).get("made_with", {}).get("channel")
        return channel


def _remove_drafts(annotation: Annotation, channel: int | None) -> list[Segment]:
    """Leave only a person's text in the tiers, and return the rest."""
    removed: list[Segment] = []
    annotation.tiers = [tier for tier in annotation.tiers if not DETAIL_TIER.fullmatch(tier.name)]
    for tier in annotation.tiers:
        # Every tier is checked, as a draft stays one when its tier is renamed or copied.
        is_unknown = not annotation.drafts and _TEXT_TIER.fullmatch(tier.name)
        turns, tier.segments = tier.segments, []
        for turn in turns:
            if is_unknown or draft_digests([turn.text]) & annotation.drafts:
                removed.append(turn)
            elif annotation.drafts:
                tier.segments.append(replace(turn, text=turn.text.strip(f" {APPROVED}")))
            else:
                tier.segments.append(turn)
        if annotation.drafts:
            speaker = tier.name.partition("@")[2]
            if _TEXT_TIER.fullmatch(tier.name):
                tier.participant = tier.participant or speaker  # a TextGrid has only the name
            own = _CHANNEL.fullmatch(speaker)
            tier.channel = int(own[1]) if own else channel
    return removed


def _overlap(one: Segment, other: Segment) -> bool:
    """Whether they share over half of the shorter."""
    shared = min(one.end, other.end) - max(one.start, other.start)
    return shared > min(one.seconds, other.seconds) / 2


def _identity(turn: Segment) -> tuple[float, str]:
    return round(turn.start, 2), clean_text(turn.text)


def _merge(versions: Sequence[Annotation], findings: Findings) -> list[Segment]:
    """One recording may be corrected in several files. Returns the turns that they keep."""
    kept: list[tuple[Segment, Path]] = []
    for annotation in versions:
        earlier = {_identity(turn) for turn, _ in kept}
        for tier in annotation.tiers:
            tier.segments = [turn for turn in tier.segments if _identity(turn) not in earlier]
            kept += [(turn, annotation.path) for turn in tier.segments]
    for (one, path), (other, other_path) in pairwise(sorted(kept, key=lambda k: k[0].start)):
        if path != other_path and _overlap(one, other):
            findings.unreadable(
                f"{other_path}:{other.line}: corrects the same speech as {path}:{one.line}; "
                "empty one of the two, or choose files with --include"
            )
            for tier in (tier for annotation in versions for tier in annotation.tiers):
                tier.segments = [turn for turn in tier.segments if turn is not other]
    return [turn for turn, _ in kept]


def _recording_of(annotation: Annotation) -> object:
    absolute = (link.path for link in reversed(annotation.links) if link.path.is_absolute())
    return next(absolute, annotation.path)


def leave_out_drafts(annotations: Sequence[Annotation], findings: Findings) -> None:
    """Take out, and count once, what a model wrote and nobody changed."""
    folders = _Folders()
    removed = {t.path: _remove_drafts(t, folders.complete(t)) for t in annotations if not t.layer}
    outputs = [t for t in annotations if t.drafts or removed.get(t.path)]
    for versions in group_by(outputs, _recording_of).values():
        counted = _merge(versions, findings)
        for annotation in versions:
            annotation.is_output = True
            reason = UNCORRECTED if annotation.drafts else NO_RECORD
            new = outside(removed[annotation.path], counted)
            counted += new
            for draft in new:
                where = f"{annotation.path}:{draft.line}"
                findings.dropped.append(Dropped(reason, where, 1, draft.seconds))
