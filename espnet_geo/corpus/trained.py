"""The record of which speech a model was trained on, so that it is never held out later.

A recording is known by its length and the rise and fall of its level. That survives a new name,
folder, gain or audio format, and reveals nothing of the speakers or their words.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from espnet_geo.audio.reading import seekable
from espnet_geo.audio.waveform import InMemory
from espnet_geo.corpus.speech import FEATURES_PER_SECOND, load_features
from espnet_geo.errors import InputError
from espnet_geo.files import read_json, write_text
from espnet_geo.formats.utterance import Utterance
from espnet_geo.grouping import group_by

TRAINED_SPEECH = "trained_speech.json"
CONTOUR_BITS, MOST_WRONG_BITS = 64, 6
PROBE_SECONDS = 2.0
PADDING_SECONDS = 0.15  # what a codec may add to the length
LEAST_OVERLAP_SECONDS = 0.05  # neighbouring turns may touch


class TrainedSpans(NamedTuple):
    """Parts of one recording."""

    seconds: float
    contour: int  # a bit for each step along the recording: whether the level rises
    spans: list[tuple[float, float]]


def _contour(levels: Sequence[float]) -> int:
    return int.from_bytes(np.packbits(np.diff(levels) > 0).tobytes())


def _describe(turns: Sequence[Utterance]) -> TrainedSpans:
    spans = [(round(turn.start, 3), round(turn.start + turn.seconds, 3)) for turn in turns]
    if not (audio := turns[0].audio):
        frames = load_features(turns[0].features).mean(axis=1)
        probes = np.linspace(0, len(frames) - 1, CONTOUR_BITS + 1).astype(int)
        seconds = len(frames) / FEATURES_PER_SECOND
        return TrainedSpans(seconds, _contour(frames[probes].tolist()), spans)
    with seekable(audio) as sound:
        step = sound.size // (CONTOUR_BITS + 1)
        size = min(step, round(PROBE_SECONDS * sound.rate))
        # Where the probes cover it all, one read is far quicker than a seek for each.
        source = InMemory(sound.read(0, sound.size), sound.rate) if size == step else sound
        parts = (source.read(n * step, n * step + size) for n in range(CONTOUR_BITS + 1))
        levels = [float(np.square(samples, dtype=np.float64).sum()) for samples in parts]
        return TrainedSpans(round(sound.seconds, 3), _contour(levels), spans)


def _by_recording(turns: Sequence[Utterance]) -> Iterator[tuple[list[Utterance], TrainedSpans]]:
    for own in group_by(turns, lambda turn: turn.audio or turn.features).values():
        yield own, _describe(own)


@dataclass(frozen=True)
class TrainedSpeech:
    recordings: Sequence[TrainedSpans] = ()

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Empty for a model that keeps no such record."""
        if not (path := folder / TRAINED_SPEECH).exists():
            return cls()
        rows = read_json(path)
        try:
            recordings = [
                TrainedSpans(
                    float(seconds), int(contour, 16), [(start, end) for start, end in spans]
                )
                for seconds, contour, spans in rows["recordings"]
            ]
            return cls(recordings)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path}: is damaged; copy it again") from error

    def write(self, folder: Path) -> None:
        if rows := [(r.seconds, f"{r.contour:016x}", r.spans) for r in self.recordings]:
            write_text(folder / TRAINED_SPEECH, json.dumps({"recordings": rows}))

    def adding(self, turns: Sequence[Utterance]) -> "TrainedSpeech":
        spans: dict[tuple[float, int], set[tuple[float, float]]] = {}
        for recording in (*self.recordings, *(recording for _, recording in _by_recording(turns))):
            spans.setdefault((recording.seconds, recording.contour), set()).update(recording.spans)
        return TrainedSpeech(
            [TrainedSpans(*key, sorted(own)) for key, own in sorted(spans.items())]
        )

    def among(self, turns: Sequence[Utterance]) -> set[str]:
        """The ids of the turns that overlap speech in this record."""
        if not (known := sorted(self.recordings)):
            return set()
        lengths = np.array([recording.seconds for recording in known])
        contours = np.array([recording.contour for recording in known], np.uint64)
        found = set()
        for own, recording in _by_recording(turns):
            alike = recording.seconds - PADDING_SECONDS, recording.seconds + PADDING_SECONDS
            first, last = lengths.searchsorted(alike)
            wrong_bits = np.bitwise_count(contours[first:last] ^ np.uint64(recording.contour))
            same = first + np.flatnonzero(wrong_bits <= MOST_WRONG_BITS)
            starts, ends = np.reshape([span for n in same for span in known[n].spans], (-1, 2)).T
            for turn, (start, end) in zip(own, recording.spans, strict=True):
                overlaps = np.minimum(ends, end) - np.maximum(starts, start)
                if (overlaps > LEAST_OVERLAP_SECONDS).any():
                    found.add(turn.id)
        return found
