"""Many recordings into one folder. A bad one does not stop the rest."""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path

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
from espnet_geo.transcription.folder import OutputFolder, Progress, sha256_in
from espnet_geo.transcription.inputs import Recording, find_recordings, pair_annotations
from espnet_geo.transcription.interview import Interview
from espnet_geo.transcription.options import FORMATS, TranscribeOptions
from espnet_geo.transcription.overview import as_page, places_csv, places_geojson
from espnet_geo.transcription.transcriber import Transcriber
from espnet_geo.transcription.turns import refuse_unknown_names
from espnet_geo.versions import versions

_TIMED_TEXT = attrgetter("start", "end", "text")

log = logging.getLogger(__name__)


@dataclass
class Batch:
    page: Path
    interviews: list[Interview] = field(default_factory=list)
    failures: dict[Path, str] = field(default_factory=dict)  # the reason for each recording

    @property
    def without_speech(self) -> list[Path]:
        return [interview.audio for interview in self.interviews if not interview.text]


class _Run:
    def __init__(
        self, recognizer: Recognizer, options: TranscribeOptions, folder: OutputFolder
    ) -> None:
        self._transcriber, self._options = Transcriber(recognizer, options), options
        self._folder = folder
        idle = ("format", "boundary", "turns")
        chosen = {name: value for name, value in vars(options).items() if name not in idle}
        self._settings = json.loads(json.dumps(recognizer.settings | chosen))

    def _progress(self, recording: Recording, annotation: Annotation | None) -> Progress:
        """What an earlier run has done, if it had this audio, these turns and these settings."""
        audio, stat = recording.audio, recording.audio.stat()
        stamp = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino]
        turns = annotation and [
            (tier.name, tier.participant, annotation.offset, list(map(_TIMED_TEXT, tier.segments)))
            for tier in annotation.tiers
        ]
        key = json.loads(json.dumps([self._settings, stamp, turns]))
        kept = self._folder.progress_with_drafts(recording.output_name)
        if sha256 := sha256_in(kept):
            settings, old_stamp, old_turns = kept["key"]
            if old_stamp != stamp and sha256 != digest(audio):
                self._folder.set_aside(recording.output_name, sha256)
            elif old_turns == key[2] and self._settings | settings == self._settings:
                own = {"name": recording.output_name, "audio": audio}
                interview = Interview.from_json(kept["interview"] | own).as_json()
                return kept | {"key": key, "interview": interview}
        # An edited file stays, and may still hold what an earlier model wrote.
        inherited = inherited_drafts(annotation) if annotation else set()
        return {"key": key, EARLIER: sorted(drafts_in(kept) | inherited)}

    def transcribe(self, recording: Recording, reached: Callable[[float], object]) -> Interview:
        annotation, folder, name = recording.annotation(), self._folder, recording.output_name
        kept = self._progress(recording, annotation)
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
            kept |= {"interview": interview.as_json(), "done": True}
        if kept != folder.progress(name):
            folder.keep_progress(name, kept)
        made_for = recording.audio.stat().st_size, sha256_in(kept), interview.seconds
        # A format of an earlier run is written too, or it would keep that run's text and places.
        earlier = {path.suffix for path in folder.outputs(name)}
        for kind, suffix in FORMATS.items():
            if kind in self._options.format or suffix in earlier:
                folder.write(name, suffix, self._as_text(kind, interview, annotation), made_for)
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

    if options.reads_turns:
        pair_annotations(recordings, sources, options.turns)
    durations, channels = {}, 0
    for recording in recordings:
        try:
            refuse_long_recording((media := Media(recording.audio)).seconds)
            durations[recording.audio], channels = (
                round(media.seconds),
                max(channels, media.channels),
            )
        except InputError as error:
            fail(recording.audio, error)
    annotations = [own for recording in recordings for own in recording.annotations]
    if annotations or not any(recording.faults for recording in recordings):
        refuse_unknown_names(annotations, channels, options)
    recordings = [recording for recording in recordings if recording.audio in durations]
    with OutputFolder.owned(output_dir) as folder:
        run = _Run(recognizer := load(), options, folder)
        folder.name(recordings)
        with progress("seconds of audio", range(sum(durations.values()))) as bar:
            for recording in recordings:
                start, end = bar.n, bar.n + durations[recording.audio]

                def reached(seconds: float, start: float = start, end: float = end) -> None:
                    bar.update(min(end, start + round(seconds)) - bar.n)

                try:
                    batch.interviews.append(run.transcribe(recording, reached))
                except Exception as error:  # whatever it is, the other recordings may be sound
                    fail(recording.audio, error)
                reached(end)
        done = folder.finished({interview.name for interview in batch.interviews})
        interviews = [Interview.from_json(kept["interview"]) for kept in done]
        # What is kept of one that failed now may be of other audio or other settings.
        interviews = [own for own in interviews if own.audio not in batch.failures]
        folder.write("places", ".csv", places_csv(interviews))
        folder.write("places", ".geojson", places_geojson(interviews))
        page = as_page(interviews, batch.failures, recognizer.bundle, outline, folder.scratch)
        batch.page = folder.write("index", ".html", page)
    for audio in batch.without_speech:
        log.warning(f"No speech was found in {audio}")
    return batch
