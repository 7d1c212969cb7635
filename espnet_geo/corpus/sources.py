"""Telling what kind of corpus a path holds, and reading its turns."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from espnet_geo.audio.opener import files_behind
from espnet_geo.audio.reading import duration_of
from espnet_geo.corpus.findings import UNTRANSCRIBED, Dropped, Findings
from espnet_geo.corpus.manifest import read_manifest
from espnet_geo.corpus.metadata import SpeakerTable, describe
from espnet_geo.corpus.options import CorpusOptions
from espnet_geo.corpus.transcripts import FORMATS, TranscriptReader, find_transcripts
from espnet_geo.errors import InputError
from espnet_geo.formats import kaldi, pairing, sheets
from espnet_geo.formats.tiers import FIRST_VOICE
from espnet_geo.formats.utterance import SET_NAMES, Utterance
from espnet_geo.grouping import group_by
from espnet_geo.text import clean_text

KALDI, MANIFEST, RECORDINGS = "Kaldi", "manifest", "recordings"
UNTRANSCRIBED_DIR = "untranscribed"  # in a Kaldi directory: speech that has only a place
_BESIDE_FOLIA = ("*.eaf", "*.TextGrid")
ReadingChoices = dict[str, str]


def _holds_estimates(path: Path) -> bool:
    """Whether it is `transcribe`'s table of places, which is nothing to learn from."""
    with path.open("rb") as file:
        return path.name == "places.csv" and b"seconds_heard" in file.readline()


def _table_in(folder: Path, name: str) -> Path | None:
    names = [name + suffix for suffix in sheets.SUFFIXES]
    found = sorted(path for path in folder.iterdir() if path.name.lower() in names)
    found = [path for path in found if not _holds_estimates(path)]
    if len(found) > 1:
        raise InputError(
            f"{folder}: holds {found[0].name} and {found[1].name}; name the one to use"
        )
    return found[0] if found else None


def _list_untranscribed(paths: Iterable[Path], used: Collection[Path], findings: Findings) -> None:
    for path in pairing.audio_without(paths, used):
        seconds = 0.0
        with suppress(InputError):
            seconds = duration_of(path)
        findings.dropped.append(Dropped(UNTRANSCRIBED, str(path), 1, seconds))


def _has_places(folder: Path, options: CorpusOptions) -> bool:
    tables = (
        options.speakers,
        options.places,
        _table_in(folder, "speakers"),
        _table_in(folder, "places"),
    )
    return any(tables)


def _whole_recordings(
    paths: Iterable[Path], root: Path, speakers: SpeakerTable, findings: Findings
) -> Iterator[Utterance]:
    """Each as a turn with no text, of the one who speaks most in it."""
    for path in paths:
        relative = path.relative_to(root) if path.is_relative_to(root) else Path(path.name)
        keys = [str(relative), str(relative.with_suffix("")), path.name, path.stem]
        turn = Utterance("", clean_text(path.stem), path.absolute(), origin=str(path))
        with findings.on(turn):
            row = speakers.row_for(keys, speakers.sole_speaker(keys) or [FIRST_VOICE])
            turn.speaker = clean_text(row.get("speaker", FIRST_VOICE))
            if turn.speaker == FIRST_VOICE:
                turn.speaker = clean_text(keys[1].replace("/", "_"))
            describe([turn], row)
        yield turn


def _unused(path: Path, used: set[str], reason: str) -> list[Dropped]:
    table = kaldi.Table(path)
    return [Dropped(reason, f"{table.where(key)}: {key}") for key in sorted(table.keys() - used)]


@dataclass(frozen=True)
class CorpusFiles:
    """A corpus as found on disk."""

    source: Path
    format: str
    files: list[Path]  # the transcripts, the manifest, or the Kaldi directories
    speakers: Path | None
    places: Path | None

    @classmethod
    def find(cls, source: Path, options: CorpusOptions) -> Self:
        for path in filter(None, (source, options.speakers, options.places, options.audio_dir)):
            if not path.exists():
                raise InputError(f"{path}: no such file or folder")
        folder = source if source.is_dir() else source.parent
        if kaldi.is_directory(source) or kaldi.split_folders(source):
            form, files = KALDI, list(kaldi.split_folders(source).values()) or [source]
        elif source.is_file() and source.suffix.lower() not in FORMATS:
            form, files = MANIFEST, [source]
        elif source.is_dir() and not options.include and (table := _table_in(source, "manifest")):
            form, files = MANIFEST, [table]
        elif files := find_transcripts(source, options.include):
            form = " and ".join(sorted({FORMATS[path.suffix.lower()] for path in files}))
        elif source.is_dir() and not options.include and _has_places(source, options):
            form, files = RECORDINGS, []
        else:
            raise InputError(
                f"{source}: holds no wav.scp, feats.scp or manifest, and no FoLiA, ELAN or Praat "
                f"file{f' that matches {options.include}' if options.include else ''}; "
                "to train a locator on mere recordings, give their places with --speakers"
            )
        idle = {
            KALDI: ("tiers", "layer", "include", "audio_dir"),
            MANIFEST: ("tiers", "layer", "include"),
            "FoLiA": (),
        }
        for name in idle.get(form, ("layer",)):
            if getattr(options, name):
                raise InputError(f"--{name} does not apply to {source} ({form}); leave it out")
        # A manifest says who speaks, and a table of that name beside it may be about anything.
        own_speakers = form != MANIFEST and not options.speakers
        speakers = _table_in(folder, "speakers") if own_speakers else options.speakers
        return cls(source, form, files, speakers, options.places or _table_in(folder, "places"))

    @property
    def tables(self) -> list[Path]:
        """The files that describe the corpus, transcripts aside."""
        tables = [path for path in (self.speakers, self.places) if path]
        if self.format == KALDI:
            folders = (own for folder in self.files for own in (folder, folder / UNTRANSCRIBED_DIR))
            return tables + [path for folder in folders for path in kaldi.table_files(folder)]
        return tables + (self.files if self.format == MANIFEST else [])

    def searched(self, options: CorpusOptions) -> Iterator[Path]:
        """The transcripts, and the audio among which they look for theirs."""
        if self.format not in (KALDI, MANIFEST):
            yield from self.files
            files = pairing.files_under(options.audio_dir or self.source)
            yield from filter(pairing.holds_audio, files)

    def read(
        self,
        speakers: SpeakerTable,
        options: CorpusOptions,
        findings: Findings,
        nj: int,
        with_places: bool,
    ) -> tuple[list[Utterance], ReadingChoices]:
        if self.format == MANIFEST:
            turns = read_manifest(self.files[0], options.audio_dir, findings, with_places)
            used = {path for turn in turns for path in files_behind(turn.audio)}
            folders = filter(Path.is_dir, sorted({path.parent for path in used}))
            beside = (path for folder in folders for path in sorted(folder.glob("[!.]*")))
            _list_untranscribed(beside, used, findings)
        elif self.format == KALDI:
            turns = self._read_kaldi(findings, with_places)
        else:
            reader = TranscriptReader(self.source, options, speakers, findings)
            turns = reader.read(self.files, nj)
            _list_untranscribed(self.searched(options), reader.audio, findings)
            if with_places and not options.include and (self.speakers or self.places):
                bare = pairing.audio_without(self.searched(options), reader.audio - reader.drafted)
                turns += _whole_recordings(
                    bare, options.audio_dir or self.source, speakers, findings
                )
            if self.format == "FoLiA" and not options.include:
                others = [p for kind in _BESIDE_FOLIA for p in find_transcripts(self.source, kind)]
                findings.dropped += [Dropped("file beside FoLiA", str(path), 0) for path in others]
            tiers = options.tiers or sorted(reader.tiers)
            choices = {"layer": ", ".join(sorted(reader.layers)), "tiers": ", ".join(tiers)}
            return turns, choices | ({"normaliser": "gcnd"} if reader.has_gcnd else {})
        if self.speakers:
            for group in group_by(turns, lambda turn: (turn.recording, turn.speaker)).values():
                names = [group[0].recording, *(path.name for path in files_behind(group[0].audio))]
                with findings.on(*group):
                    describe(group, speakers.row_for(names, [group[0].speaker]))
        return turns, {}

    def _read_kaldi(self, findings: Findings, with_places: bool) -> list[Utterance]:
        turns, is_split = [], bool(kaldi.split_folders(self.source))
        for folder in self.files:
            faults = len(findings.messages)
            read = kaldi.read_labelled(folder, findings, with_places)
            if with_places and kaldi.is_directory(folder / UNTRANSCRIBED_DIR):
                read += kaldi.read_labelled(folder / UNTRANSCRIBED_DIR, findings)
            if is_split and with_places:
                for turn in read:
                    turn.subset = SET_NAMES[folder.name]
            if len(findings.messages) == faults:
                ids, recordings = {t.id for t in read}, {t.recording for t in read}
                for text in kaldi.table_files(folder, ["text"]):
                    findings.dropped += _unused(text, ids, "text without speech")
                if all((folder / name).exists() for name in ("segments", "wav.scp")):
                    findings.dropped += _unused(folder / "wav.scp", recordings, UNTRANSCRIBED)
            turns += read
        by_id: dict[str, Utterance] = {}
        by_recording: dict[str, Utterance] = {}
        for turn in turns:
            if (first := by_id.setdefault(turn.id, turn)) is not turn:
                findings.fault([turn], f"{first.origin} has the same id; rename one")
            elif (first := by_recording.setdefault(turn.recording, turn)).audio != turn.audio:
                findings.fault([turn], f"{first.origin} has other audio as {first.recording}")
        return turns
