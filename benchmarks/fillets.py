"""The Fish Fillets NG's Dutch speech as corpora and as conversations.

Its manifest has the columns audio, text, speaker and level.
"""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
import soundfile
from scipy.signal import butter, sosfilt

from benchmarks.corpus_forms import write_rows
from espnet_geo.audio.reading import as_samples, duration_of
from espnet_geo.audio.waveform import SAMPLE_RATE
from espnet_geo.formats.annotation import Segment
from espnet_geo.grouping import group_by

HELD_OUT_LEVELS = 8
PAUSE_SECONDS = 0.4


class Clip(NamedTuple):
    audio: Path
    text: str
    speaker: str
    level: str


def read_levels(manifest: Path) -> tuple[list[list[Clip]], list[Clip]]:
    """The levels to train on, in a fixed random order, and the clips of the held-out ones."""
    with manifest.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    folder = manifest.absolute().parent
    clips = [Clip(folder / row["audio"], row["text"], row["speaker"], row["level"]) for row in rows]
    levels = group_by(clips, lambda clip: clip.level)
    held_out = Random(0).sample(sorted(levels), HELD_OUT_LEVELS)
    others = sorted(levels.keys() - held_out)
    Random(1).shuffle(others)
    return [levels[name] for name in others], [c for c in clips if c.level in held_out]


def first_minutes(clips: Iterable[Clip], minutes: float) -> list[Clip]:
    clips = list(clips)
    ends = np.cumsum([duration_of(clip.audio) for clip in clips])
    return clips[: np.searchsorted(ends, 60 * minutes)]


def write_manifest(path: Path, clips: Sequence[Clip]) -> Path:
    write_rows(path, [Clip._fields, *clips])
    return path


def write_split(path: Path, **sets: Iterable[Clip]) -> Path:
    """A voice in each level counts as a speaker, which keeps the level on one side of the split."""
    rows = [
        (clip.audio, clip.text, f"{clip.level}-{clip.speaker}", split)
        for split, clips in sets.items()
        for clip in clips
    ]
    write_rows(path, [("audio", "text", "speaker", "split"), *rows])
    return path


def write_conversation(path: Path, clips: Sequence[Clip]) -> list[Segment]:
    """The clips in a row, with a pause between them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    turns = []
    with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1) as conversation:
        for clip in clips:
            samples, rate = soundfile.read(clip.audio, dtype="float32")
            start = conversation.frames / SAMPLE_RATE
            conversation.write(as_samples(samples, rate, SAMPLE_RATE).clip(-1, 1))
            turns.append(
                Segment(start, conversation.frames / SAMPLE_RATE, clip.text, speaker=clip.speaker)
            )
            conversation.write(np.zeros(round(PAUSE_SECONDS * SAMPLE_RATE)))
    return turns


def write_poor_tape(source: Path, target: Path, snr_db: float = 10) -> Path:
    """The telephone band, with white noise."""
    samples = soundfile.read(source)[0]
    band = sosfilt(butter(6, (300, 3400), "bandpass", fs=SAMPLE_RATE, output="sos"), samples)
    noise = np.random.default_rng(0).normal(0, band.std() * 10 ** (-snr_db / 20), len(band))
    soundfile.write(target, (band + noise) / np.abs(band + noise).max(), SAMPLE_RATE)
    return target
