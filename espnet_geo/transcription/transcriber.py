"""One recording: cut it, locate its speakers, and decode it a few minutes at a time."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from random import Random
from statistics import fmean

import numpy as np

from espnet_geo.audio import vad
from espnet_geo.audio.reading import Channels, read_stretch, whole_recording
from espnet_geo.decoding.locator import Location, Locator
from espnet_geo.decoding.recognizer import Recognizer, Transcript
from espnet_geo.errors import InputError
from espnet_geo.formats.annotation import Annotation, Segment
from espnet_geo.formats.tiers import DECODED
from espnet_geo.geo.gazetteer import place_given
from espnet_geo.grouping import group_by, leading
from espnet_geo.nn.heads import POOL_SECONDS
from espnet_geo.text import join_words
from espnet_geo.transcription.cutting import USUAL_CAP_SECONDS, Cutter
from espnet_geo.transcription.interview import LOCATED, WHOLE_RECORDING, Interview, SpeakerPlace
from espnet_geo.transcription.options import TranscribeOptions
from espnet_geo.transcription.turns import turns_of
from espnet_geo.transcription.windows import Window, in_rounds, pack

ROUND_SECONDS = 300  # of speech, after which progress is kept
LANGUAGE_WINDOWS = 8
# The longest pause in a segment, for a model whose inputs are packed.
JOINED_PAUSE = 0.5
# Whisper may pass over speech in a full window, or loop. That is tried again in shorter ones.
LEAST_SKIPPED_SECONDS, RETRY_SECONDS = 1.5, 12.0
DOUBTFUL_CONFIDENCE = 0.4
LOOP, NO_TEXT, UNSURE = "cut off at a loop", "speech without text", "low confidence"
SpeakerLocations = Mapping[str, Location]

log = logging.getLogger(__name__)


class Transcriber:
    prefix = DECODED
    resumes = True  # from the segments that `decode` has finished

    def __init__(self, recognizer: Recognizer, options: TranscribeOptions) -> None:
        self._options, bundle = options, recognizer.bundle
        backbone = bundle.backbone
        if not backbone.sample_rate:
            raise InputError(f"{backbone.origin}: takes features, as it has no front end")
        if not backbone.times_words and self.prefix != LOCATED:
            raise InputError(f"{backbone.origin}: has no CTC layer to time words by; use `decode`")
        self._rate, self._recognizer = backbone.sample_rate, recognizer
        self._packed_seconds = backbone.max_seconds if backbone.padded_features else 0.0
        cap = options.max_seconds or min(USUAL_CAP_SECONDS, backbone.max_seconds)
        if cap > backbone.max_seconds:
            raise InputError(f"{backbone.origin}: takes at most {backbone.max_seconds:g} s at once")
        turn_cap = options.max_seconds or self._packed_seconds or cap
        pause = JOINED_PAUSE if self._packed_seconds else 0.0
        self._cutter = Cutter(cap, turn_cap, pause, options.channels, options.num_speakers)
        self._given = place_given(options.place, bundle.bounds) if options.place else None
        if self._given and bundle.bounds:
            bundle.bounds.check(self._given)
        locates = not self._given and (bundle.heads or bundle.needs_place)
        self._locator = Locator(bundle, recognizer.head, for_speakers=True) if locates else None
        if self._locator and self._locator.failure:
            self._report_failure(self._locator.failure)

    def _report_failure(self, reason: str) -> None:
        log.warning(reason)

    @property
    def locates(self) -> bool:
        return self._locator is not None

    def opened(self, audio: Path, scratch: Path) -> AbstractContextManager[Channels]:
        options, keeps_level = self._options, self._recognizer.bundle.keeps_level
        return whole_recording(audio, scratch, options.channel, options.channels, keeps_level)

    def cut(self, sounds: Channels, annotation: Annotation | None) -> list[Segment]:
        seconds = next(iter(sounds.values())).seconds
        turns = turns_of(annotation, self._options.tiers, seconds) if annotation else []
        return [replace(own, words=[], is_pending=True) for own in self._cutter.cut(sounds, turns)]

    def _samples(self, sounds: Channels, segment: Segment) -> np.ndarray:
        return read_stretch(sounds[segment.channel], self._rate, segment.start, segment.end)

    def locate(
        self, sounds: Channels, segments: Sequence[Segment], left_out: Collection[str] = ()
    ) -> tuple[dict[str, Location], list[SpeakerPlace]]:
        """Where to decode each speaker, and their places. Those `left_out` are never pooled."""
        speakers = dict.fromkeys(segment.speaker for segment in segments)
        if self._given and speakers:
            given = SpeakerPlace("", *self._given, None, "given", 0.0).with_town()
            return dict.fromkeys(speakers, Location(self._given)), [given]
        if not self._locator:
            return {}, []
        together = self._options.pool == "recording"
        group_of = {s: "" if together and s not in left_out else s for s in speakers}
        # A recording's start is often the interviewer's, so a speaker's segments come at random.
        windows = []
        for own in group_by(segments, lambda segment: group_of[segment.speaker]).values():
            shuffled = Random(0).sample(own, len(own))
            shuffled.sort(key=lambda segment: segment.seconds < 1)  # a mere `ja` says little
            # The rest is heard only in place of what is unusable, so it fills up no window.
            enough = len(leading(shuffled, lambda segment: segment.seconds, POOL_SECONDS))
            for part in (shuffled[:enough], shuffled[enough:]):
                windows += pack(part, self._packed_seconds, lambda s: group_of[s.speaker])
        groups = (group_of[window.segments[0].speaker] for window in windows)
        speech = (window.samples(sounds, self._rate) for window in windows)
        found = self._locator.pooled(zip(groups, speech, strict=True))
        basis = WHOLE_RECORDING if "" in speakers else self._options.pool
        places = []
        for group, (place, radius, seconds, status, _) in sorted(found.items()):
            if not self._locator.failure:
                lat, lon = place or (None, None)
                row = SpeakerPlace(group, lat, lon, radius, basis, round(seconds, 1), status=status)
                places.append(row.with_town())
        return {s: found[group] for s, group in group_of.items() if group in found}, places

    def _inputs(
        self, sounds: Channels, windows: Sequence[Window], locations: SpeakerLocations
    ) -> tuple[list[np.ndarray], list[Location | None] | None]:
        speech = [window.samples(sounds, self._rate) for window in windows]
        at = [locations.get(window.segments[0].speaker) for window in windows]
        return speech, at if self._recognizer.bundle.needs_place else None

    def decode(
        self,
        sounds: Channels,
        interview: Interview,
        locations: SpeakerLocations,
        given: Annotation | None,
    ) -> Iterator[float]:
        """Fill in the segments that have no text yet. Yields the share done after each round."""
        recognizer = self._recognizer.for_recording(interview.language)
        # A given turn may hold no speech.
        if given and recognizer.bundle.backbone.vocabulary.may_loop:
            for segment in (segment for segment in interview.segments if segment.is_pending):
                segment.is_pending = vad.has_speech(self._samples(sounds, segment), self._rate)
        for share in self._decode(recognizer, sounds, interview.segments, locations):
            interview.language = recognizer.bundle.backbone.language
            yield share

    def _decode(
        self,
        recognizer: Recognizer,
        sounds: Channels,
        segments: Sequence[Segment],
        at: SpeakerLocations,
    ) -> Iterator[float]:
        backbone = recognizer.bundle.backbone
        windows = pack((s for s in segments if s.is_pending), self._packed_seconds)
        if backbone.awaits_language:  # which the first round settles, so that spans the recording
            step = max(1, len(windows) // LANGUAGE_WINDOWS)
            windows = windows[::step] + [own for n, own in enumerate(windows) if n % step]
        for own in in_rounds(windows, ROUND_SECONDS):
            if again := self._decode_windows(recognizer, sounds, own, at):
                self._decode_windows(recognizer, sounds, pack(again, RETRY_SECONDS), at)
            yield fmean(not segment.is_pending for segment in segments)

    def _decode_windows(
        self,
        recognizer: Recognizer,
        sounds: Channels,
        windows: Sequence[Window],
        at: SpeakerLocations,
    ) -> list[Segment]:
        """Returns the segments that may do better in another window."""
        again = []
        for index, result in recognizer.decode(*self._inputs(sounds, windows, at), timed=True):
            _fill(window := windows[index], result)
            if len(window.segments) > 1:
                again += [
                    segment for segment in window.segments if segment.doubt in (LOOP, NO_TEXT)
                ]
        return sorted(again, key=lambda segment: segment.start)


def _fill(window: Window, result: Transcript) -> None:
    """Give each segment the words that were timed in it."""
    numbers = list(accumulate(map(window.segment_of, result.words), max))
    for segment in window.segments:
        segment.words, segment.is_pending = [], False
    for word, number in zip(result.words, numbers, strict=True):
        window.segments[number].words.append(window.on_the_recordings_clock(word, number))
    for number, segment in enumerate(window.segments):
        segment.text, segment.doubt = join_words(word.text for word in segment.words), ""
        if len(window.segments) == 1:
            segment.text = result.text.strip()
        if result.is_cut and number >= max(numbers, default=0):
            segment.doubt = LOOP
        elif not (segment.text or result.skipped) and segment.seconds >= LEAST_SKIPPED_SECONDS:
            segment.doubt = NO_TEXT
        elif segment.words and fmean(w.confidence for w in segment.words) < DOUBTFUL_CONFIDENCE:
            segment.doubt = UNSURE
