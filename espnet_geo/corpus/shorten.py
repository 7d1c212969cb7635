"""Fits turns that are a little too long for a model into its window, by playing them faster.

A draft's segments fill Whisper's 30 s, so one whose boundary a person has moved is often longer.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import soxr

from espnet_geo.audio.waveform import SAMPLE_RATE, as_pcm, wav_writer
from espnet_geo.corpus.speech import waveforms
from espnet_geo.files import replacing
from espnet_geo.formats.utterance import Utterance

MOST_SPEED = 1.1  # as in Kaldi's speed perturbation
ROUNDING_SECONDS = 1e-4


def fits(turn: Utterance, seconds: float, may_speed_up: bool) -> bool:
    speed = MOST_SPEED if may_speed_up and turn.audio and not turn.features else 1.0
    return turn.seconds <= seconds * speed + ROUNDING_SECONDS


def speed_up_to(turns: Sequence[Utterance], seconds: float, folder: Path) -> list[Utterance]:
    """The same turns, none longer than `seconds`. New audio goes into `folder`."""
    long = [turn for turn in turns if not fits(turn, seconds, may_speed_up=False)]
    size, faster = int(seconds * SAMPLE_RATE), {}
    for number, (turn, samples) in enumerate(waveforms(long, SAMPLE_RATE), 1):
        path = folder.absolute() / f"faster{number}.wav"
        samples = soxr.resample(samples, len(samples), size)[:size]
        with replacing(path, unless_equal=True) as scratch, wav_writer(scratch) as wav:
            wav.writeframes(as_pcm(samples).tobytes())
        recording, end = f"{turn.recording}-faster{number}", len(samples) / SAMPLE_RATE
        faster[turn.id] = replace(turn, recording=recording, audio=path, start=0.0, end=end)
    return [faster.get(turn.id, turn) for turn in turns]
