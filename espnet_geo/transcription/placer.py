"""Places for whole recordings, with no decoding."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from espnet_geo.audio.reading import Channels
from espnet_geo.decoding.locator import Location
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.errors import InputError
from espnet_geo.formats.annotation import Annotation, Segment
from espnet_geo.geo.places import UNFAMILIAR
from espnet_geo.transcription.interview import LOCATED, Interview, SpeakerPlace
from espnet_geo.transcription.options import TranscribeOptions
from espnet_geo.transcription.transcriber import SpeakerLocations, Transcriber


class Placer(Transcriber):
    prefix, resumes = LOCATED, False

    def __init__(self, recognizer: Recognizer, options: TranscribeOptions) -> None:
        if not recognizer.bundle.heads:
            raise InputError(
                f"{recognizer.bundle.backbone.origin}: cannot locate, as it has no head; "
                "train one on recordings with known places, with `run --corpus`"
            )
        if options.place:
            raise InputError("`locate` finds the place; leave it out")
        super().__init__(recognizer, options)
        self._cutter = replace(self._cutter, samples=True)

    def _report_failure(self, reason: str) -> None:
        raise InputError(reason)

    def locate(
        self, sounds: Channels, segments: Sequence[Segment], left_out: Collection[str] = ()
    ) -> tuple[dict[str, Location], list[SpeakerPlace]]:
        """Every recording gets a row, even one of music or noise."""
        locations, places = super().locate(sounds, segments, left_out)
        no_speech = SpeakerPlace("", None, None, None, "no speech", 0.0, status=UNFAMILIAR)
        return locations, places or [no_speech]

    def decode(
        self, sounds: Channels, interview: Interview, at: SpeakerLocations, given: Annotation | None
    ) -> Iterator[float]:
        yield 1.0
