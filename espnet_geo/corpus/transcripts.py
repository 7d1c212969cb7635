"""A folder of FoLiA, ELAN or Praat files as turns: which tiers, whose they are, and their audio."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from espnet_geo.corpus.drafts import LATER_DRAFT, leave_out_drafts, refuse_other_audio
from espnet_geo.corpus.findings import Dropped, Findings
from espnet_geo.corpus.metadata import SpeakerTable, describe, interviews, named_as_interviewer
from espnet_geo.corpus.options import CorpusOptions
from espnet_geo.errors import InputError
from espnet_geo.formats.annotation import Annotation, Tier
from espnet_geo.formats.folia import is_folia
from espnet_geo.formats.pairing import AudioFinder, Link, files_under
from espnet_geo.formats.readers import read_annotations
from espnet_geo.formats.sheets import Row
from espnet_geo.formats.tiers import (
    SLOT_LABEL,
    choose_tiers,
    label_of,
    matches,
    refuse_unmatched,
    tier_listing,
)
from espnet_geo.formats.utterance import NO_REGION, Utterance
from espnet_geo.grouping import group_by
from espnet_geo.parallel import attempt_all
from espnet_geo.text import clean_text

FORMATS = {".xml": "FoLiA", ".eaf": "ELAN", ".textgrid": "TextGrid"}


def find_transcripts(source: Path, include: str | None) -> list[Path]:
    """GCND keeps ELAN files beside its FoLiA, so FoLiA is taken alone where there is some."""
    paths = files_under(source) if source.is_dir() else [source]
    files = [path for path in paths if path.suffix.lower() in FORMATS]
    if include:
        files = [path for path in files if path.match(include, case_sensitive=False)]
    folia = [path for path in files if path.suffix.lower() == ".xml" and is_folia(path)]
    return folia or [path for path in files if path.suffix.lower() != ".xml"]


def _names(tier: Tier) -> list[str]:
    return [name for name in (tier.name, label_of(tier)) if name]


def _has_text(annotation: Annotation) -> bool:
    return any(tier.segments or tier.faults for tier in annotation.tiers)


class TranscriptReader:
    def __init__(
        self, source: Path, options: CorpusOptions, speakers: SpeakerTable, findings: Findings
    ) -> None:
        self._root = source if source.is_dir() else source.parent
        self._options, self._speakers, self._findings = options, speakers, findings
        self._finder = AudioFinder(options.audio_dir or (source if source.is_dir() else None))
        self._paired: dict[Path, Annotation] = {}
        self.audio: set[Path] = set()  # all that has a transcript, even an empty one
        self._corrected: set[Path] = set()
        self._drafts: set[Path] = set()
        self._slots: set[str] = set()
        self.has_gcnd = False
        self.layers: set[str] = set()
        self.tiers: set[str] = set()

    @property
    def drafted(self) -> set[Path]:
        """The audio that has nothing but uncorrected drafts."""
        return self._drafts - self._corrected

    def read(self, paths: Sequence[Path], nj: int) -> list[Utterance]:
        annotations: list[Annotation] = []
        work = partial(read_annotations, layer=self._options.layer)
        size = sum(path.stat().st_size for path in paths)
        for _, result in attempt_all(work, paths, nj, "transcripts", size):
            if isinstance(result, InputError):
                self._findings.unreadable(result)
            else:
                annotations += result
        self.has_gcnd = any(annotation.is_gcnd for annotation in annotations)
        leave_out_drafts(annotations, self._findings)
        tiers = [tier for annotation in annotations for tier in annotation.tiers]
        names = {name for tier in tiers for name in (tier.name, tier.kind)}
        refuse_unmatched("--tiers", self._options.tiers, names)
        names = {name for tier in tiers for name in _names(tier)}
        refuse_unmatched("--interviewers", self._options.interviewers, names)
        # No informant is in nearly all recordings of a survey, so such a tier name is a slot too.
        files_with = Counter(tier.name for tier in tiers if not tier.participant)
        usual = {name for name, n in files_with.items() if n >= max(3, 0.8 * len(annotations))}
        slots = (t for t in tiers if t.name in usual or SLOT_LABEL.fullmatch(label_of(t)))
        self._slots = set(map(label_of, slots))
        turns: list[Utterance] = []
        for annotation in annotations:
            with self._findings.at(annotation.path):
                turns += self._turns(annotation)
        return turns

    def _is_interviewer(self, tier: Tier, row: Row) -> bool:
        if matches(_names(tier), self._options.interviewers):
            return True
        answers = (interviews(row), tier.interviewer, any(map(named_as_interviewer, _names(tier))))
        return next(answer for answer in answers if answer is not None)

    def _tiers(self, annotation: Annotation, keys: list[str]) -> list[tuple[Tier, Row]]:
        """The tiers to read, each with what the table of speakers says about it."""
        filled = (tier for tier in annotation.tiers if tier.segments or tier.faults)
        rows = {tier: self._speakers.row_for(keys, _names(tier)) for tier in filled}
        for tier, row in rows.items():
            tier.interviewer, tier.listed_as = self._is_interviewer(tier, row), row.keys()
        chosen = choose_tiers(annotation, self._options.tiers, for_text=True)
        used = [tier for tier in chosen if not tier.interviewer or self._options.keep_interviewers]
        for label, own in group_by(used, label_of).items():
            if len(own) > 1 and not annotation.layer:
                raise InputError(
                    f"{tier_listing(annotation)}; "
                    f"choose one for {label or 'each speaker'} with --tiers"
                )
        match [tier for tier in chosen if not tier.interviewer]:
            case [only] if not only.participant or label_of(only) in self._slots:
                if "speaker" not in rows[only]:
                    rows[only] = self._speakers.row_for(keys, self._speakers.sole_speaker(keys))
        for tier in (tier for tier in rows if tier not in chosen):
            reason = "interviewer" if tier.interviewer else "tier not chosen"
            seconds = sum(segment.seconds for segment in tier.segments)
            where = f"{annotation.path}: {tier.name}"
            self._findings.dropped.append(Dropped(reason, where, len(tier.segments), seconds))
        return [(tier, rows[tier]) for tier in chosen]

    def _pair(self, annotation: Annotation, keys: list[str]) -> tuple[Path, float]:
        given = self._speakers.row_for(keys).get("audio")
        if given and self._speakers.path:
            offset = annotation.links[0].offset if annotation.links else 0.0
            return self._finder.pair(self._speakers.path, Path(given).stem, [Link(given, offset)])
        audio, offset = self._finder.pair(annotation.path, annotation.recording, annotation.links)
        if _has_text(annotation):
            other = self._paired.setdefault(audio, annotation)
            if other.path != annotation.path and not (other.drafts and annotation.drafts):
                raise InputError(
                    f"{other.path} also transcribes {audio}; choose files with --include"
                )
        return audio, offset

    def _turns(self, annotation: Annotation) -> Iterator[Utterance]:
        relative = annotation.path.relative_to(self._root)
        stem = str(relative.with_suffix(""))
        if annotation.drafts:
            stem = LATER_DRAFT.sub("", stem)
            annotation.recording = LATER_DRAFT.sub("", annotation.recording)
        keys = [str(relative), stem, relative.name, annotation.recording]
        if annotation.is_output and not _has_text(annotation):
            with suppress(InputError):  # nothing is lost if its audio is gone
                self._drafts.add(draft_of := self._pair(annotation, keys)[0])
                self.audio.add(draft_of)
            return
        audio, offset = None, 0.0
        with self._findings.at(annotation.path):
            audio, offset = self._pair(annotation, keys)
            keys += [audio.name, audio.stem]
            self.audio.add(audio)
            self._corrected.add(audio)
        if audio:
            refuse_other_audio(annotation, audio)
        if not (chosen := self._tiers(annotation, keys)):
            self._findings.dropped.append(Dropped("no speech in the file", str(annotation.path), 0))
        self.layers |= {annotation.layer} - {""}
        recording = clean_text(annotation.recording)
        for tier, row in chosen:
            if not tier.interviewer or self._options.keep_interviewers:
                self.tiers |= set() if annotation.layer else {tier.name}
                for fault in tier.faults:
                    self._findings.unreadable(fault)
            label = label_of(tier)
            own_name = stem.removesuffix(".folia").replace("/", "_") + f"_{label}".rstrip("_")
            speaker = clean_text(row.get("speaker", own_name if label in self._slots else label))
            turns = [
                Utterance(
                    id="",
                    recording=recording,
                    audio=audio,
                    start=round(segment.start + offset, 6),
                    end=round(segment.end + offset, 6) if segment.end < math.inf else None,
                    text=segment.text,
                    speaker=speaker,
                    place=annotation.place,
                    region=annotation.region or NO_REGION,
                    place_name=annotation.place_name,
                    channel=tier.channel,
                    origin=f"{annotation.path}:{segment.line}",
                )
                for segment in tier.segments
            ]
            describe(turns, row)
            for turn in turns:
                turn.interviewer = tier.interviewer
            yield from turns
