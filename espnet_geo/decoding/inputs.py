"""A Python caller's file or array, as the samples that a model takes."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np
from torch import Tensor

from espnet_geo.audio import vad
from espnet_geo.audio.level import at_usual_level, normalised
from espnet_geo.audio.reading import as_samples, read_stretch, seekable, whole_recording
from espnet_geo.audio.waveform import SAMPLE_RATE, InMemory
from espnet_geo.backbones.base import Backbone
from espnet_geo.errors import InputError

Audio = str | os.PathLike[str] | np.ndarray | Tensor
WHOLE_SECONDS = 30.0  # up to this, audio is located in one piece


def _rate_of(backbone: Backbone) -> int:
    if backbone.sample_rate is None:
        raise InputError(f"{backbone.origin}: takes features, as it has no front end")
    return backbone.sample_rate


def _from_array(
    audio: np.ndarray | Tensor, rate: int | None, target_rate: int, is_utterance: bool
) -> np.ndarray:
    if rate is None:
        raise InputError("samples need their sample_rate")
    array = audio.numpy(force=True) if isinstance(audio, Tensor) else audio
    return as_samples(array, rate, target_rate, is_utterance)


def utterance_of(audio: Audio, sample_rate: int | None, backbone: Backbone) -> np.ndarray:
    rate = _rate_of(backbone)
    if isinstance(audio, str | os.PathLike):
        with seekable(Path(audio), rate) as sound:
            return read_stretch(sound, rate)
    return _from_array(audio, sample_rate, rate, is_utterance=True)


def excerpts_of(audio: Audio, sample_rate: int | None, backbone: Backbone) -> Iterator[np.ndarray]:
    """At the usual level. Of a long recording, they are its speech in a random order."""
    rate, seconds = _rate_of(backbone), min(WHOLE_SECONDS, backbone.max_seconds)
    with ExitStack() as files:
        if isinstance(audio, str | os.PathLike):
            scratch = Path(files.enter_context(TemporaryDirectory()))
            [sound] = files.enter_context(whole_recording(Path(audio), scratch)).values()
        else:
            samples = _from_array(audio, sample_rate, SAMPLE_RATE, is_utterance=False)
            if not np.isfinite(samples).all():
                raise InputError("the audio holds NaN or infinity")
            sound = InMemory(samples, SAMPLE_RATE)
        spans = [(0.0, sound.seconds)]
        if sound.seconds > seconds:
            sound = normalised(sound, vad.speech_level(sound))
            [spans] = vad.sample_speech([sound], spans[0], seconds)
        for span in Random(0).sample(spans, len(spans)):
            yield at_usual_level(read_stretch(sound, rate, *span), rate)
