"""Many recordings into one folder. A bad one does not stop the rest."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Any

from espnet_geo.audio.opener import Media, refuse_long_recording
from espnet_geo.corpus.drafts import EARLIER, draft_digests, drafts_in, inherited_drafts
from espnet_geo.decoding.locator import Location
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.errors import InputError
from espnet_geo.files import digest
from espnet_geo.formats.annotation import Annotation
from espnet_geo.formats.elan import as_eaf
from espnet_geo.formats.srt import as_srt
from espnet_geo.formats.textgrid import as_textgrid
from espnet_geo.geo.area import read_boundary
from espnet_geo.geo.places import Place
from espnet_geo.progress import progress
from espnet_geo.transcription.folder import OutputFolder
from espnet_geo.transcription.inputs import Recording, find_recordings, pair_annotations
from espnet_geo.transcription.interview import Interview
from espnet_geo.transcription.options import FORMATS, TranscribeOptions
from espnet_geo.transcription.overview import as_page, places_csv, places_geojson
from espnet_geo.transcription.transcriber import Transcriber
from espnet_geo.versions import versions

_TIMED_TEXT = attrgetter("start", "end", "text")

log = logging.getLogger(__name__)


@dataclass
class Batch:
    page: Path
    interviews: list[Interview] = field(default_factory=list)
    failures: dict[Path, str] = field(default_factory=dict)  # the reason for each recording


def _duration(audio: Path) -> float:
    refuse_long_recording(seconds := Media(audio).seconds)
    return seconds


class _Run:
    def __init__(
        self, recognizer: Recognizer, options: TranscribeOptions, folder: OutputFolder
    ) -> None:
        self._transcriber, self._options = Transcriber(recognizer, options), options
        self._folder = folder
        idle = ("format", "boundary", "turns")
        chosen = {name: value for name, value in vars(options).items() if name not in idle}
        self._settings = json.loads(json.dumps(recognizer.settings | chosen))

    def _key(self, audio: Path, annotation: Annotation | None) -> Any:
        """All that the result depends on."""
        turns = annotation and [
            (tier.name, tier.participant, annotation.offset, list(map(_TIMED_TEXT, tier.segments)))
            for tier in annotation.tiers
        ]
        stamp = audio.stat().st_size, audio.stat().st_mtime_ns
        return json.loads(json.dumps([self._settings, stamp, turns]))

    def transcribe(self, recording: Recording, reached: Callable[[float], object]) -> Interview:
        annotation, folder = recording.annotation(), self._folder
        name, key = folder.name_for(recording), self._key(recording.audio, annotation)
        folder.record_earlier_drafts(name)
        kept = folder.progress(name)
        if kept.get("key") != key:
            # An edited file stays, and may still hold what an earlier model wrote.
            inherited = inherited_drafts(annotation) if annotation else set()
            kept = {"key": key, EARLIER: sorted(drafts_in(kept) | inherited)}
        if "interview" in kept:
            interview = Interview.from_json(kept["interview"] | {"audio": recording.audio})
        if not kept.get("done"):
            with self._transcriber.opened(recording.audio, folder.scratch) as sounds:
                if "interview" not in kept:
                    segments = self._transcriber.cut(sounds, annotation)
                    kept["locations"], places = self._transcriber.locate(sounds, segments)
                    seconds = round(next(iter(sounds.values())).seconds, 3)
                    source = {"audio_sha256": digest(recording.audio), "versions": versions()}
                    made_with = self._settings | source
                    audio = recording.audio
                    interview = Interview(name, audio, seconds, places, segments, made_with)
                locations = {s: Location(Place(*at)) for s, (at, *_) in kept["locations"].items()}
                for time in self._transcriber.decode(sounds, interview.segments, locations):
                    folder.keep_progress(name, kept | {"interview": interview.as_json()})
                    reached(time)
            del kept["locations"]  # the interviewer's place is of no more use
            folder.keep_progress(name, kept | {"interview": interview.as_json(), "done": True})
        if not interview.segments:
            log.warning(f"{recording.audio}: no speech was found")
        for kind in self._options.format:
            folder.write(name, FORMATS[kind], self._as_text(kind, interview, annotation))
        return interview

    def _as_text(self, kind: str, interview: Interview, annotation: Annotation | None) -> str:
        """An annotation of the same format is copied, with the new tiers added."""
        original = annotation if annotation and annotation.suffix == f".{kind}" else None
        match kind:
            case "eaf":
                drafts = draft_digests(segment.text for segment in interview.segments)
                drafts |= inherited_drafts(original) if original else set()
                folder = (self._folder.path / interview.name).parent
                return as_eaf(interview.segments, interview.audio, original, folder, drafts)
            case "textgrid":
                return as_textgrid(interview.segments, interview.seconds, original)
            case "srt":
                return as_srt(interview.segments)
        return json.dumps(interview.as_json(), indent=1, ensure_ascii=False) + "\n"

    def finished(self) -> Iterator[Interview]:
        """Those of earlier runs too."""
        for name in sorted(self._folder.names):
            if (kept := self._folder.progress(name)).get("done"):
                yield Interview.from_json(kept["interview"])


def transcribe_batch(
    sources: Sequence[Path],
    load: Callable[[], Recognizer],
    output_dir: Path,
    options: TranscribeOptions,
) -> Batch:
    recordings, batch = find_recordings(sources), Batch(output_dir)
    outline = read_boundary(options.boundary) if options.boundary else None

    def fail(audio: Path, error: Exception) -> None:
        batch.failures[audio] = str(error)
        log.error(f"error: {audio}: {error}")

    with OutputFolder.owned(output_dir) as folder:
        if options.reads_turns:
            pair_annotations(recordings, sources, options.turns, folder.is_output)
        run, durations = _Run(recognizer := load(), options, folder), {}
        for recording in recordings:
            try:
                durations[recording.audio] = round(_duration(recording.audio))
            except (InputError, OSError) as error:
                fail(recording.audio, error)
        with progress("seconds of audio", range(sum(durations.values()))) as bar:
            for recording in (r for r in recordings if r.audio in durations):
                start, end = bar.n, bar.n + durations[recording.audio]

                def reached(seconds: float, start: float = start, end: float = end) -> None:
                    bar.update(min(end, start + round(seconds)) - bar.n)

                try:
                    batch.interviews.append(run.transcribe(recording, reached))
                except Exception as error:  # whatever it is, the other recordings may be sound
                    fail(recording.audio, error)
                reached(end)
        interviews = list(run.finished())
        folder.write("places", ".csv", places_csv(interviews))
        folder.write("places", ".geojson", places_geojson(interviews))
        page = as_page(interviews, batch.failures, recognizer.bundle, outline, folder.scratch)
        batch.page = folder.write("index", ".html", page)
    return batch
