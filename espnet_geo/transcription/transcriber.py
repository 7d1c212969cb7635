"""One recording: cut it, locate its speakers, and decode it a few minutes at a time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np

from espnet_geo.audio.reading import Channels, read_stretch, whole_recording
from espnet_geo.audio.vad import find_speech
from espnet_geo.corpus.metadata import named_as_interviewer
from espnet_geo.decoding.locator import Location, Locator
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.errors import InputError
from espnet_geo.formats.annotation import Annotation, Segment, Word
from espnet_geo.formats.tiers import matches
from espnet_geo.geo.notation import parse_place
from espnet_geo.grouping import group_by
from espnet_geo.transcription.interview import WHOLE_RECORDING, SpeakerPlace
from espnet_geo.transcription.options import TranscribeOptions
from espnet_geo.transcription.turns import turns_of

USUAL_CAP_SECONDS = 15.0
WINDOW_SECONDS = 300
# The longest pause in a segment. A model that pads each input to one length gains from full ones.
JOINED_PAUSE, JOINED_PAUSE_IF_PADDED = 0.0, 2.0


class Transcriber:
    def __init__(self, recognizer: Recognizer, options: TranscribeOptions) -> None:
        self._options, bundle = options, recognizer.bundle
        backbone = bundle.backbone
        if not backbone.sample_rate:
            raise InputError(f"{backbone.origin}: takes features, as it has no front end")
        self._rate, pads = backbone.sample_rate, backbone.padded_features > 0
        self._cap = options.max_seconds or (backbone.max_seconds if pads else USUAL_CAP_SECONDS)
        if self._cap > backbone.max_seconds:
            raise InputError(f"{backbone.origin}: takes at most {backbone.max_seconds:g} s at once")
        self._pause = JOINED_PAUSE_IF_PADDED if pads else JOINED_PAUSE
        self._given = parse_place(*options.place) if options.place else None
        if self._given and bundle.bounds:
            bundle.bounds.check(self._given)
        locates = not self._given and (bundle.heads or bundle.needs_place)
        self._locator = Locator(bundle, recognizer.head, for_recordings=True) if locates else None
        self._recognizer = Recognizer(replace(bundle, heads={}), **vars(recognizer.options))

    def opened(self, audio: Path, scratch: Path) -> AbstractContextManager[Channels]:
        options, keeps_level = self._options, self._recognizer.bundle.keeps_level
        return whole_recording(audio, scratch, options.channel, options.channels, keeps_level)

    def cut(self, sounds: Channels, annotation: Annotation | None) -> list[Segment]:
        seconds, segments = next(iter(sounds.values())).seconds, []
        if not seconds:
            raise InputError("holds no sound")
        turns = turns_of(annotation, self._options.tiers, seconds) if annotation else []
        for turn in turns or [Segment(0, seconds)]:
            if turns and turn.seconds <= self._cap:
                segments.append(replace(turn, channel=self._options.channel))
                continue
            found = find_speech([*sounds.values()], (turn.start, turn.end), self._cap, self._pause)
            for channel, spans in zip(sounds, found, strict=True):
                speaker = f"channel {channel}" if self._options.channels else turn.speaker
                segments += [Segment(*span, speaker=speaker, channel=channel) for span in spans]
        for segment in segments:
            segment.is_pending = True
        return sorted(segments, key=lambda segment: (segment.start, segment.speaker))

    def _samples(self, sounds: Channels, segment: Segment) -> np.ndarray:
        return read_stretch(sounds[segment.channel], self._rate, segment.start, segment.end)

    def _is_left_out(self, speaker: str) -> bool:
        return matches([speaker], self._options.interviewers) or named_as_interviewer(speaker)

    def locate(
        self, sounds: Channels, segments: Sequence[Segment]
    ) -> tuple[dict[str, Location], list[SpeakerPlace]]:
        """Where to decode each speaker, and the places to report.

        A speaker who is left out is decoded as they sound, but gets no place in any output.
        """
        speakers = dict.fromkeys(segment.speaker for segment in segments)
        if self._given and speakers:
            given = SpeakerPlace("", *self._given, None, "given", 0.0)
            return dict.fromkeys(speakers, Location(self._given)), [given]
        if not self._locator:
            return {}, []
        together = self._options.pool == "recording"
        group_of = {s: "" if together and not self._is_left_out(s) else s for s in speakers}
        # A recording's start is often the interviewer's, so a speaker's segments come at random.
        drawn = []
        for group, own in group_by(segments, lambda segment: group_of[segment.speaker]).items():
            shuffled = Random(0).sample(own, len(own))
            shuffled.sort(key=lambda segment: segment.seconds < 1)  # a mere `ja` says little
            drawn += [(group, segment) for segment in shuffled]
        found = self._locator.pooled((group, self._samples(sounds, s)) for group, s in drawn)
        basis = WHOLE_RECORDING if "" in speakers else self._options.pool
        places = [
            SpeakerPlace(group, *place, radius, basis, round(seconds, 1))
            for group, (place, radius, seconds) in sorted(found.items())
            if not self._is_left_out(group)
        ]
        return {s: found[group] for s, group in group_of.items() if group in found}, places

    def decode(
        self, sounds: Channels, segments: Sequence[Segment], locations: Mapping[str, Location]
    ) -> Iterator[float]:
        """Fill in the segments that have no text yet. Yields the time reached after each window."""
        waiting = [segment for segment in segments if segment.is_pending]
        windows = np.cumsum([segment.seconds for segment in waiting]) // WINDOW_SECONDS
        for window in np.split(np.array(waiting, object), np.flatnonzero(np.diff(windows)) + 1):
            speech = [self._samples(sounds, segment) for segment in window]
            at = [locations.get(segment.speaker) for segment in window]
            given = at if self._recognizer.bundle.needs_place else None
            for index, result in self._recognizer.decode(speech, given, timed=True):
                segment = window[index]
                segment.text, segment.is_pending = result.text.strip(), False
                for text, start, end, confidence in result.words:
                    start, end = (round(segment.start + time, 3) for time in (start, end))
                    segment.words.append(Word(text, start, min(end, segment.end), confidence))
            yield max((segment.end for segment in window), default=0.0)
