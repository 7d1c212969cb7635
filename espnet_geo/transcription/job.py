"""One recording's way to its files, going on from what an earlier run has done."""

import json
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import Any

from espnet_geo.corpus.drafts import EARLIER, drafts_in, inherited_drafts
from espnet_geo.decoding.locator import Location
from espnet_geo.errors import InputError
from espnet_geo.files import digest
from espnet_geo.formats.annotation import Annotation
from espnet_geo.formats.elan import as_eaf
from espnet_geo.formats.srt import as_srt
from espnet_geo.formats.textgrid import as_textgrid
from espnet_geo.formats.tiers import DECODED
from espnet_geo.geo.places import Place
from espnet_geo.transcription.folder import OutputFolder, Progress, sha256_in
from espnet_geo.transcription.inputs import Recording
from espnet_geo.transcription.interview import Interview
from espnet_geo.transcription.options import FORMATS, TranscribeOptions
from espnet_geo.transcription.speakers import Speakers
from espnet_geo.transcription.transcriber import Transcriber
from espnet_geo.versions import versions

_TIMED_TEXT = attrgetter("start", "end", "text")
# These change no decoding, or only through the turns.
_NOT_SETTINGS = ("format", "boundary", "turns", "rename", "speakers", "num_speakers")
_LEFT_OUT = "left_out"


def _location(*stored: Any) -> Location:
    """Where to decode a speaker. JSON has turned its places into lists."""
    at = Location(*stored).adapted_at
    return Location(at and Place(*at))


class RecordingJob:
    def __init__(
        self,
        worker: Transcriber,
        model_settings: dict[str, Any],
        options: TranscribeOptions,
        speakers: Speakers,
        folder: OutputFolder,
        any_precision: bool = False,
    ) -> None:
        """With `any_precision`, what an earlier run has done in another one is kept."""
        self._worker, self._options, self._any_precision = worker, options, any_precision
        self._speakers, self._folder = speakers, folder
        chosen = {name: value for name, value in vars(options).items() if name not in _NOT_SETTINGS}
        chosen |= {"interviewers": None, "task": worker.prefix}
        self._settings = json.loads(json.dumps(model_settings | chosen))

    def _key(self, audio: Path, annotation: Annotation | None) -> list[Any]:
        """All that the result depends on: the settings, the audio's stamp, and the turns."""
        stat = audio.stat()
        stamp = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino]
        turns: list[object] = []
        if annotation:
            for tier in annotation.tiers:
                texts = list(map(_TIMED_TEXT, tier.segments))
                turns.append((tier.name, tier.participant, annotation.offset, texts))
        if annotation and not annotation.has_times:
            turns.append([line.speaker for line in annotation.tiers[0].segments])
        if self._options.num_speakers or not annotation:
            turns.append(self._options.num_speakers)
        return list(json.loads(json.dumps([self._settings, stamp, turns])))

    def _holds(self, kept: Progress, key: list[Any], interview: Interview) -> bool:
        """A setting that the record lacks did not exist when it was made."""
        settings, _, turns = kept["key"]
        if turns != key[2] or key[0] | {"task": DECODED} | settings != key[0]:
            return False
        # An interviewer's place is not kept, and is in no pool.
        before, now = set(kept.get(_LEFT_OUT, ())), self._speakers.interviewers(interview)
        is_pooled = self._options.pool == "recording"
        return not self._worker.locates or (before == now if is_pooled else before <= now)

    def _progress(self, recording: Recording, annotation: Annotation | None) -> Progress:
        """What an earlier run has done, if it had this audio, these turns and these settings."""
        audio, name = recording.audio, recording.output_name
        key, kept = self._key(audio, annotation), self._folder.progress_with_drafts(name)
        if sha256 := sha256_in(kept):
            interview = Interview.from_json(kept["interview"] | {"name": name, "audio": audio})
            held = key
            if self._any_precision:
                held = [key[0] | {"precision": kept["key"][0].get("precision")}, *key[1:]]
            if kept["key"][1] != key[1] and sha256 != digest(audio):
                self._folder.set_aside(name, sha256)
            elif self._holds(kept, held, interview):
                return kept | {"key": held, "interview": interview.as_json()}
        self._folder.playable(name).unlink(missing_ok=True)
        # An edited file stays, and may still hold what an earlier model wrote.
        inherited = inherited_drafts(annotation) if annotation else set()
        return {"key": key, EARLIER: sorted(drafts_in(kept) | inherited)}

    def _finish(
        self, recording: Recording, kept: Progress, reached: Callable[[float], object]
    ) -> Interview:
        worker, audio, name = self._worker, recording.audio, recording.output_name
        with worker.opened(audio, self._folder.scratch) as sounds:
            if not (seconds := round(next(iter(sounds.values())).seconds, 3)):
                raise InputError("holds no sound")
            if "interview" in kept:
                interview = Interview.from_json(kept["interview"] | {"audio": audio})
            else:
                segments = worker.cut(sounds, recording.annotation())
                made_with = self._settings | {"audio_sha256": digest(audio), "versions": versions()}
                interview = Interview(name, audio, seconds, [], segments, made_with)
                kept[_LEFT_OUT] = sorted(self._speakers.interviewers(interview))
                kept["locations"], interview.places = worker.locate(
                    sounds, segments, kept[_LEFT_OUT]
                )
            locations = {speaker: _location(*own) for speaker, own in kept["locations"].items()}
            for share in worker.decode(sounds, interview, locations, recording.annotation()):
                if worker.resumes:
                    self._folder.keep_progress(name, kept | {"interview": interview.as_json()})
                reached(share)
        del kept["locations"]  # the interviewer's place is of no more use
        return interview

    def run(self, recording: Recording, reached: Callable[[float], object]) -> Interview:
        """`reached` is told the share that is done."""
        annotation, folder, name = recording.annotation(), self._folder, recording.output_name
        kept = self._progress(recording, annotation)
        if kept.get("done"):
            interview = Interview.from_json(kept["interview"] | {"audio": recording.audio})
        else:
            interview = self._finish(recording, kept, reached)
        left_out = self._speakers.interviewers(interview)
        kept_places = (
            p for p in interview.places if p.speaker not in left_out or p.basis == "given"
        )
        interview.places = list(kept_places)
        named = interview.renamed(names := self._speakers.names(interview))
        kept |= {"interview": interview.as_json(), _LEFT_OUT: sorted(left_out), "names": names}
        if (kept := kept | {"done": True}) != folder.progress(name):
            folder.keep_progress(name, kept)
        if interview.is_only_located:
            return named
        made_for = recording.audio.stat().st_size, sha256_in(kept), interview.seconds
        # A format of an earlier run is written too, or it would keep that run's text and places.
        earlier = {path.suffix for path in folder.outputs(name)}
        for kind, suffix in FORMATS.items():
            if kind in self._options.format or suffix in earlier:
                folder.write(name, suffix, self._as_text(kind, named, annotation), made_for)
        folder.keep_playable(name, recording.audio, self._options.channel)
        return named

    def _as_text(self, kind: str, interview: Interview, annotation: Annotation | None) -> str:
        """An annotation of the same format is copied, with the new tiers added."""
        original = annotation if annotation and annotation.suffix == f".{kind}" else None
        segments, prefix = interview.segments, self._worker.prefix
        match kind:
            case "eaf":
                drafts = drafts_in({"interview": interview.as_json()})
                drafts |= inherited_drafts(original) if original else set()
                folder = (self._folder.path / interview.name).parent
                return as_eaf(segments, interview.audio, original, folder, drafts, prefix)
            case "textgrid":
                return as_textgrid(segments, interview.seconds, original, prefix)
            case "srt":
                return as_srt(segments)
        return json.dumps(interview.as_json(), indent=1, ensure_ascii=False) + "\n"
