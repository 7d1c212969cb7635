"""Voice activity detection (VAD), with Silero."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import batched, chain
from typing import Any

import numpy as np

from espnet_geo.audio.level import frame_powers, gain_for, level_of
from espnet_geo.audio.waveform import SAMPLE_RATE, InMemory, Waveform, resampled
from espnet_geo.parallel import map_all

FRAME_SAMPLES = 512  # Silero's
# Silero starts afresh in each block. Left to run for a minute, it can drift and lose speech.
BLOCK_FRAMES, BLOCKS_AT_ONCE = 128, 24
THRESHOLD = 0.3  # under Silero's 0.5, as lost speech costs more than a spare segment
PAUSE_SECONDS, MARGIN_SECONDS, LEAST_SPEECH_SECONDS = 0.3, 0.2, 0.15
# Each microphone hears the others' speakers too, but more faintly.
CROSSTALK_DB, LOUDNESS_FRAMES = 6.0, 15

LEVEL_BLOCKS = 30  # the speech in that many shows its level
EXCERPTS, EXCERPT_SECONDS = 24, 12.0

Span = tuple[float, float]


@cache
def _silero() -> tuple[Any, Any]:
    import torch

    threads = torch.get_num_threads()
    import silero_vad  # which leaves torch one thread

    torch.set_num_threads(threads)
    return silero_vad, silero_vad.load_silero_vad(sequence=True)


def _on_all_cores[R](work: Callable[[np.ndarray], R], blocks: Iterable[np.ndarray]) -> Iterator[R]:
    """Silero takes one thread, and keeps no state between calls."""
    import torch

    _silero()
    for batch in batched(blocks, BLOCKS_AT_ONCE):
        yield from map_all(work, batch, torch.get_num_threads())


def _probs_and_power(block: np.ndarray) -> np.ndarray:
    power = np.add.reduceat(block**2, np.arange(0, len(block), FRAME_SAMPLES))
    return np.stack([_silero()[1].audio_forward(block), power])


def _speech_probs(sound: Waveform, span: Span) -> np.ndarray:
    """(2, frames): the probability of speech, and the power."""
    first, last = (round(time * SAMPLE_RATE) for time in span)
    parts = _on_all_cores(_probs_and_power, sound.blocks(BLOCK_FRAMES * FRAME_SAMPLES, first, last))
    return np.concatenate([np.zeros((2, 0), np.float32), *parts], axis=1)


def _at_own_level(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's probability of speech, whatever the block's level, and its power."""
    powers = frame_powers(InMemory(block, SAMPLE_RATE))
    return _silero()[1].audio_forward((block - block.mean()) * gain_for(level_of(powers))), powers


def speech_at_any_level(sound: Waveform) -> np.ndarray:
    """Each frame's probability of speech."""
    blocks = sound.blocks(BLOCK_FRAMES * FRAME_SAMPLES * sound.rate // SAMPLE_RATE)
    return np.concatenate([_at_own_level(resampled(b, sound.rate, SAMPLE_RATE))[0] for b in blocks])


def speech_level(sound: Waveform) -> float:
    """From speech alone, so that a test tone or a knock on the microphone does not set it."""
    size = BLOCK_FRAMES * FRAME_SAMPLES
    starts = range(0, sound.size, size)
    spread = starts[:: max(1, len(starts) // LEVEL_BLOCKS)]
    blocks = (sound.read(start, min(start + size, sound.size)) for start in spread)
    powers = [
        np.zeros(0),
        *(own[probs > 0.5] for probs, own in _on_all_cores(_at_own_level, blocks)),
    ]
    return level_of(np.concatenate(powers)) or level_of(frame_powers(sound))


def _spans(speech: np.ndarray, within: Span, cap: float) -> Iterator[Span]:
    found = _silero()[0].get_speech_timestamps_from_probs(
        speech.tolist(),
        threshold=THRESHOLD,
        min_speech_duration_ms=1000 * LEAST_SPEECH_SECONDS,
        max_speech_duration_s=cap,
        min_silence_duration_ms=1000 * PAUSE_SECONDS,
        speech_pad_ms=1000 * MARGIN_SECONDS,
    )
    for piece in found:
        start, end = (min(within[0] + piece[k] / SAMPLE_RATE, within[1]) for k in ("start", "end"))
        if end - start > 0.001:
            yield round(start, 3), round(min(end, start + cap), 3)


def has_speech(samples: np.ndarray, rate: int) -> bool:
    probs = speech_at_any_level(InMemory(samples, rate))
    return bool((probs > THRESHOLD).sum() * FRAME_SAMPLES / SAMPLE_RATE > LEAST_SPEECH_SECONDS / 2)


def find_speech(sounds: Sequence[Waveform], within: Span, cap: float) -> list[list[Span]]:
    """For each channel, the stretches in which it is its own speaker who is heard."""
    speech, power = np.stack([_speech_probs(sound, within) for sound in sounds], axis=1)
    if len(sounds) > 1:
        from scipy.ndimage import uniform_filter1d  # slow to import

        loudness = uniform_filter1d(power, LOUDNESS_FRAMES, axis=1)
        speech[loudness * 10 ** (CROSSTALK_DB / 10) < loudness.max(axis=0)] = 0
    return [list(_spans(own, within, cap)) for own in speech]


def sample_speech(sounds: Sequence[Waveform], within: Span, cap: float) -> list[list[Span]]:
    """As `find_speech`, but of a long stretch only in excerpts that are spread over it."""
    start, end = within
    if end - start > 1.5 * EXCERPTS * EXCERPT_SECONDS:
        starts = np.linspace(start, end - EXCERPT_SECONDS, EXCERPTS + 2)[1:-1].round(3).tolist()
        parts = (find_speech(sounds, (own, own + EXCERPT_SECONDS), cap) for own in starts)
        found = [[*chain(*channel)] for channel in zip(*parts, strict=True)]
        if sum(last - first for first, last in chain(*found)) >= EXCERPTS * EXCERPT_SECONDS / 3:
            return found
    return find_speech(sounds, within, cap)
