"""Many recordings into one folder. A bad one does not stop the rest."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch

from espnet_geo.audio.opener import Media, refuse_long_recording
from espnet_geo.bundle import Bundle
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.errors import InputError
from espnet_geo.geo.area import Area, read_boundary
from espnet_geo.progress import progress
from espnet_geo.transcription.aligner import Aligner
from espnet_geo.transcription.folder import OutputFolder
from espnet_geo.transcription.inputs import (
    WITH_TEXT,
    WITH_TURNS,
    Recording,
    find_recordings,
    pair_annotations,
)
from espnet_geo.transcription.interview import Interview
from espnet_geo.transcription.job import RecordingJob
from espnet_geo.transcription.options import TranscribeOptions
from espnet_geo.transcription.overview import places_csv, places_geojson, unaligned_csv
from espnet_geo.transcription.page import as_page
from espnet_geo.transcription.placer import Placer
from espnet_geo.transcription.speakers import Speakers
from espnet_geo.transcription.transcriber import Transcriber
from espnet_geo.workflow.threads import FreeCores, torch_threads

WORKERS = {"transcribe": Transcriber, "align": Aligner, "locate": Placer}

log = logging.getLogger(__name__)


@dataclass
class Batch:
    page: Path
    interviews: list[Interview] = field(default_factory=list)
    failures: dict[Path, str] = field(default_factory=dict)  # the reason for each recording

    def fail(self, audio: Path, error: Exception) -> None:
        self.failures[audio] = str(error)
        log.error(f"error: {audio}: {error}")

    @property
    def without_speech(self) -> list[Path]:
        found = (
            (own.audio, own.segments if own.is_only_located else own.text)
            for own in self.interviews
        )
        return [audio for audio, speech in found if not speech]


def _readable(recordings: Sequence[Recording], batch: Batch) -> dict[Path, Media]:
    media = {}
    for audio in (recording.audio for recording in recordings):
        try:
            refuse_long_recording((own := Media(audio)).seconds)
            media[audio] = own
        except InputError as error:
            batch.fail(audio, error)
    return media


def _work(
    job: RecordingJob,
    recordings: Sequence[Recording],
    media: dict[Path, Media],
    batch: Batch,
    free_cores: FreeCores | None,
) -> None:
    seconds = [math.ceil(media[recording.audio].seconds) for recording in recordings]
    most_threads = torch.get_num_threads()
    with progress("seconds of audio", range(sum(seconds))) as bar, torch_threads():

        def reached(start: float, length: int, share: float) -> None:
            bar.update(max(0, start + round(share * length) - bar.n))
            if free_cores:  # a thread that has to wait for a core holds up all the others
                torch.set_num_threads(min(most_threads, free_cores.count()))

        for recording, length in zip(recordings, seconds, strict=True):
            show = partial(reached, bar.n, length)
            show(0)
            try:
                batch.interviews.append(job.run(recording, show))
            except Exception as error:  # whatever it is, the other recordings may be sound
                batch.fail(recording.audio, error)
            show(1)


def _write_overview(
    folder: OutputFolder, batch: Batch, bundle: Bundle, outline: Area | None
) -> None:
    done = folder.finished({interview.name for interview in batch.interviews})
    stored = (
        Interview.from_json(kept["interview"]).renamed(kept.get("names", {})) for kept in done
    )
    # What is kept of one that failed now may be of other audio or other settings.
    interviews = [interview for interview in stored if interview.audio not in batch.failures]
    aligned = [interview for interview in interviews if interview.is_aligned]
    if aligned or (folder.path / "unaligned.csv").exists():
        report = folder.write("unaligned", ".csv", unaligned_csv(aligned))
        if count := sum(len(s.untimed_words()) for own in aligned for s in own.segments):
            log.warning(f"{count:,} words could not be aligned; they are listed in {report}")
    if len(aligned) < len(interviews) or not aligned or (folder.path / "places.csv").exists():
        folder.write("places", ".csv", places_csv(interviews))
        folder.write("places", ".geojson", places_geojson(interviews))
    page = as_page(interviews, batch.failures, bundle, outline, folder)
    batch.page = folder.write("index", ".html", page)


def run_batch(
    sources: Sequence[Path],
    load: Callable[[], Recognizer],
    output_dir: Path,
    options: TranscribeOptions,
    task: str = "transcribe",
) -> Batch:
    """Do one of the WORKERS' tasks for each recording."""
    free_cores = FreeCores()
    recordings, batch = find_recordings(sources), Batch(output_dir)
    outline = read_boundary(options.boundary) if options.boundary else None
    if options.reads_turns:
        suffixes = WITH_TEXT if task == "align" else WITH_TURNS
        pair_annotations(recordings, sources, options.turns, suffixes)
    speakers, media = Speakers(options, output_dir), _readable(recordings, batch)
    readable = [recording for recording in recordings if recording.audio in media]
    with OutputFolder.owned(output_dir) as folder:
        if task == "locate" and folder.has_transcripts:
            raise InputError(f"{output_dir}: holds transcripts; give `locate` another --output_dir")
        folder.name(readable)
        if not all(recording.faults for recording in readable):
            speakers.refuse_unknown(readable, max(own.channels for own in media.values()))
        worker = WORKERS[task](recognizer := load(), options)
        is_auto = recognizer.bundle.backbone.is_auto
        job = RecordingJob(worker, recognizer.settings, options, speakers, folder, is_auto)
        # The number of threads may change a sum's last bit, so a chosen precision keeps them all.
        _work(job, readable, media, batch, free_cores if is_auto else None)
        _write_overview(folder, batch, recognizer.bundle, outline)
    if not batch.failures:
        speakers.refuse_absent(batch.interviews)
    if count := sum(not place.place for own in batch.interviews for place in own.places):
        log.warning(
            f"{count} of the speakers sound unlike the model's training speech, and get no place"
        )
    for audio in batch.without_speech:
        log.warning(f"No speech was found in {audio}")
    return batch
