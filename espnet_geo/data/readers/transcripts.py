"""A folder of FoLiA, ELAN or Praat files as turns: which tiers, whose they are, and their audio."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from espnet_geo.data.findings import Dropped, Findings
from espnet_geo.data.options import CorpusOptions
from espnet_geo.data.readers.drafts import LATER_DRAFT, leave_out_drafts
from espnet_geo.data.readers.elan import read_elan
from espnet_geo.data.readers.folia import is_folia, read_folia
from espnet_geo.data.readers.media import AudioFinder, Link, files_under
from espnet_geo.data.readers.metadata import (
    SpeakerTable,
    describe,
    interviews,
    named_as_interviewer,
)
from espnet_geo.data.readers.sheets import Row
from espnet_geo.data.readers.textgrid import read_textgrid
from espnet_geo.data.readers.tiers import Tier, Transcript
from espnet_geo.data.text import clean_text
from espnet_geo.data.utterance import NO_REGION, Utterance, group_by
from espnet_geo.errors import InputError
from espnet_geo.parallel import attempt_all

FORMATS = {".xml": "FoLiA", ".eaf": "ELAN", ".textgrid": "TextGrid"}
# Labels that mean another person in each file.
SLOT_LABEL = re.compile(
    r"(speaker|spreker|spk|informant|tier)[\W_]?[a-z\d]?|[a-z]?|default|speech|words?|text|tx"
    r"|transcript(ion)?|utterances?|phrases?|sentences?|ort|orthography|unknown"
    r"|asr\d*|channel \d+",
    re.IGNORECASE,
)
NOT_SPEECH = re.compile(
    r"(ref|ft|notes?|gloss)\b|comment|opmerking|translat|vertaling", re.IGNORECASE
)


def find_transcripts(source: Path, include: str | None) -> list[Path]:
    """GCND keeps ELAN files beside its FoLiA, so FoLiA is taken alone where there is some."""
    files = [
        path
        for path in (files_under(source) if source.is_dir() else [source])
        if path.suffix.lower() in FORMATS
        and (not include or path.match(include, case_sensitive=False))
    ]
    folia = [path for path in files if path.suffix.lower() == ".xml" and is_folia(path)]
    return folia or [path for path in files if path.suffix.lower() != ".xml"]


def read_transcript(path: Path, layer: str | None = None) -> list[Transcript]:
    match FORMATS[path.suffix.lower()]:
        case "FoLiA":
            return read_folia(path, layer)
        case "ELAN":
            return [read_elan(path)]
    return [read_textgrid(path)]


def matches(names: Collection[str], patterns: Sequence[str] | None) -> list[str]:
    """The patterns that fit one of the names, as they stand or with wildcards."""
    keys = [clean_text(name).casefold() for name in names if name]
    return [
        pattern
        for pattern in patterns or ()
        if any((p := clean_text(pattern).casefold()) == key or fnmatchcase(key, p) for key in keys)
    ]


def refuse_idle(flag: str, patterns: Sequence[str] | None, names: Collection[str]) -> None:
    if idle := [pattern for pattern in patterns or () if names and not matches(names, [pattern])]:
        some = ", ".join(sorted(filter(None, names))[:20])
        raise InputError(f"{flag} {idle[0]!r} matches nothing; the corpus has {some}")


def label_of(tier: Tier) -> str:
    """Whose tier it is. ELAN's users write `tx@Anna`, and aligners `Anna - words`."""
    return clean_text(tier.participant or tier.name.rpartition("@")[2].rsplit(" - ", 1)[0])


def _names(tier: Tier) -> list[str]:
    return [name for name in (tier.name, label_of(tier)) if name]


def _has_text(transcript: Transcript) -> bool:
    return any(tier.turns or tier.faults for tier in transcript.tiers)


class TranscriptReader:
    def __init__(
        self, source: Path, options: CorpusOptions, speakers: SpeakerTable, findings: Findings
    ) -> None:
        self._root = source if source.is_dir() else source.parent
        self._options, self._speakers, self._findings = options, speakers, findings
        self._finder = AudioFinder(options.audio_dir or (source if source.is_dir() else None))
        self._paired: dict[Path, Transcript] = {}
        self.audio: set[Path] = set()  # all that has a transcript, even an empty one
        self._slots: set[str] = set()
        self.layers: set[str] = set()
        self.tiers: set[str] = set()

    def read(self, paths: Sequence[Path], nj: int) -> list[Utterance]:
        transcripts: list[Transcript] = []
        work = partial(read_transcript, layer=self._options.layer)
        size = sum(path.stat().st_size for path in paths)
        for _, result in attempt_all("transcripts", work, paths, nj, size):
            if isinstance(result, InputError):
                self._findings.unreadable(result)
            else:
                transcripts += result
        leave_out_drafts(transcripts, self._findings)
        tiers = [tier for transcript in transcripts for tier in transcript.tiers]
        refuse_idle("--tiers", self._options.tiers, {n for t in tiers for n in (t.name, t.kind)})
        refuse_idle(
            "--interviewers", self._options.interviewers, {n for t in tiers for n in _names(t)}
        )
        # No informant is in nearly all recordings of a survey, so such a tier name is a slot too.
        files_with = Counter(tier.name for tier in tiers if not tier.participant)
        usual = {name for name, n in files_with.items() if n >= max(3, 0.8 * len(transcripts))}
        self._slots = {
            label_of(t) for t in tiers if t.name in usual or SLOT_LABEL.fullmatch(label_of(t))
        }
        turns: list[Utterance] = []
        for transcript in transcripts:
            with self._findings.at(transcript.path):
                turns += self._turns(transcript)
        return turns

    def _is_interviewer(self, tier: Tier, row: Row) -> bool:
        if matches(_names(tier), self._options.interviewers):
            return True
        said = (interviews(row), tier.interviewer, any(map(named_as_interviewer, _names(tier))))
        return next(answer for answer in said if answer is not None)

    def _choose(self, transcript: Transcript, rows: Mapping[Tier, Row]) -> list[Tier]:
        """Of the tiers in `rows`, those that --tiers names, or else the evident ones."""
        spoken = [tier for tier in rows if not tier.interviewer]
        if patterns := self._options.tiers:
            chosen = [tier for tier in rows if matches([tier.name, tier.kind], patterns)]
            if spoken and not chosen:
                raise InputError(f"no tier matches --tiers; {tier_listing(transcript)}")
            return chosen
        named, listed = (
            [tier for tier in spoken if key in rows[tier]] for key in ("tier", "speaker")
        )
        evident = transcript.layer or (
            (len(spoken) < 2 or all(tier.participant for tier in spoken))
            and not any(NOT_SPEECH.match(tier.name.partition("@")[0]) for tier in spoken)
        )
        if not (evident or named or listed):
            raise InputError(f"{tier_listing(transcript)}; choose with --tiers")
        return (named or (spoken if evident else listed)) + [t for t in rows if t.interviewer]

    def _tiers(self, transcript: Transcript, keys: list[str]) -> list[tuple[Tier, Row]]:
        """The tiers to read, each with what the table of speakers says about it."""
        filled = (tier for tier in transcript.tiers if tier.turns or tier.faults)
        rows = {tier: self._speakers.row_for(keys, _names(tier)) for tier in filled}
        for tier, row in rows.items():
            tier.interviewer = self._is_interviewer(tier, row)
        chosen = self._choose(transcript, rows)
        used = [tier for tier in chosen if not tier.interviewer or self._options.keep_interviewers]
        for label, own in group_by(used, label_of).items():
            if len(own) > 1 and not transcript.layer:
                raise InputError(
                    f"{tier_listing(transcript)}; "
                    f"choose one for {label or 'each speaker'} with --tiers"
                )
        match [tier for tier in chosen if not tier.interviewer]:
            case [only] if not only.participant or label_of(only) in self._slots:
                if "speaker" not in rows[only]:
                    rows[only] = self._speakers.row_for(keys, self._speakers.sole_speaker(keys))
        for tier in (tier for tier in rows if tier not in chosen):
            reason = "interviewer" if tier.interviewer else "tier not chosen"
            seconds = sum((turn.end or turn.start) - turn.start for turn in tier.turns)
            where = f"{transcript.path}: {tier.name}"
            self._findings.dropped.append(Dropped(reason, where, len(tier.turns), seconds))
        return [(tier, rows[tier]) for tier in chosen]

    def _pair(self, transcript: Transcript, keys: list[str]) -> tuple[Path, float]:
        given = self._speakers.row_for(keys).get("audio")
        if given and self._speakers.path:
            offset = transcript.links[0].offset if transcript.links else 0.0
            return self._finder.pair(self._speakers.path, Path(given).stem, [Link(given, offset)])
        audio, offset = self._finder.pair(transcript.path, transcript.recording, transcript.links)
        if _has_text(transcript):
            other = self._paired.setdefault(audio, transcript)
            if other.path != transcript.path and not (other.drafts and transcript.drafts):
                raise InputError(
                    f"{other.path} also transcribes {audio}; choose files with --include"
                )
        return audio, offset

    def _turns(self, transcript: Transcript) -> Iterator[Utterance]:
        relative = transcript.path.relative_to(self._root)
        stem = str(relative.with_suffix(""))
        if transcript.drafts:
            stem, transcript.recording = (
                LATER_DRAFT.sub("", name) for name in (stem, transcript.recording)
            )
        keys = [str(relative), stem, relative.name, transcript.recording]
        if transcript.is_output and not _has_text(transcript):
            with suppress(InputError):  # nothing is lost if its audio is gone
                self.audio.add(self._pair(transcript, keys)[0])
            return
        audio, offset = None, 0.0
        with self._findings.at(transcript.path):
            audio, offset = self._pair(transcript, keys)
            keys += [audio.name, audio.stem]
            self.audio.add(audio)
        if not (chosen := self._tiers(transcript, keys)):
            self._findings.dropped.append(Dropped("no speech in the file", str(transcript.path), 0))
        self.layers |= {transcript.layer} - {""}
        recording = clean_text(transcript.recording)
        for tier, row in chosen:
            if not tier.interviewer or self._options.keep_interviewers:
                self.tiers |= set() if transcript.layer else {tier.name}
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
                    start=round(start + offset, 6),
                    end=None if end is None else round(end + offset, 6),
                    text=text,
                    speaker=speaker,
                    place=transcript.place,
                    region=transcript.region or NO_REGION,
                    place_name=transcript.place_name,
                    channel=tier.channel,
                    origin=f"{transcript.path}:{line}",
                )
                for start, end, text, line in tier.turns
            ]
            describe(turns, row)
            for turn in turns:
                turn.interviewer = tier.interviewer
            yield from turns


def tier_listing(transcript: Transcript) -> str:
    tiers = [f"{tier.name!r} ({len(tier.turns)})" for tier in transcript.tiers if tier.turns]
    return f"the tiers with text in {transcript.path.name} are {', '.join(tiers)}"
