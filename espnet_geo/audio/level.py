"""The level of speech, and the gain that brings it to the usual one."""

import numpy as np

from espnet_geo.audio.waveform import InMemory, Scaled, Waveform

FRAME_SECONDS = 0.032  # the VAD's
USUAL_DB = -20.0  # of the louder frames of speech, from full scale
# Between these, audio is as models know it, and a single utterance stays as it is.
QUIET_DB, HIGHEST_PEAK = -40.0, 1.5
# Where speech fills under a tenth of the time, the loudest frames still show its level.
LOUDEST_FRAMES_DB = 10.0
SLIGHT_OFFSET = 0.01  # in power, as a share of the level


def frame_powers(waveform: Waveform) -> np.ndarray:
    """Each frame's variance, to which a constant offset adds nothing."""
    size, powers = round(FRAME_SECONDS * waveform.rate), [np.zeros(0)]
    for block in waveform.blocks(512 * size):
        whole = np.pad(block, (0, -len(block) % size), "edge")
        powers.append(whole.reshape(-1, size).var(axis=1, dtype=np.float64))
    return np.concatenate(powers)


def level_of(powers: np.ndarray) -> float:
    """The power of the louder frames; 0 for silence."""
    if not len(sounding := powers[powers > 0]):
        return 0.0
    louder, loudest = np.percentile(sounding, [90, 99])
    return float(max(louder, loudest / 10 ** (LOUDEST_FRAMES_DB / 10)))


def gain_for(level: float) -> float:
    return float(np.sqrt(10 ** (USUAL_DB / 10) / level)) if level else 1.0


def normalised(waveform: Waveform, level: float) -> Waveform:
    """At the usual level, with no offset, and one way up whatever its polarity was."""
    blocks = (block.astype(np.float64) for block in waveform.blocks())
    sums = sum((np.array([x.sum(), x @ x, (x * x) @ x]) for x in blocks), np.zeros(3))
    mean, square, cube = (sums / max(1, waveform.size)).tolist()
    skew = cube - 3 * mean * square + 2 * mean**3
    offset = mean if mean**2 > SLIGHT_OFFSET * level else 0.0  # so that muted stretches stay 0
    return Scaled(waveform, gain_for(level) * (-1 if skew < 0 else 1), offset)


def is_in_range(waveform: Waveform) -> bool:
    level = level_of(frame_powers(waveform))
    peak = max((np.abs(block).max() for block in waveform.blocks()), default=0)
    return (not level or level >= 10 ** (QUIET_DB / 10)) and peak <= HIGHEST_PEAK


def _to_usual_level(waveform: Waveform) -> Waveform:
    return normalised(waveform, level_of(frame_powers(waveform)))


def within_range(waveform: Waveform) -> Waveform:
    """Normalised only if it is very quiet, or goes far past full scale."""
    return waveform if is_in_range(waveform) else _to_usual_level(waveform)


def samples_within_range(samples: np.ndarray, rate: int) -> np.ndarray:
    return within_range(InMemory(samples, rate)).read(0, len(samples))


def at_usual_level(samples: np.ndarray, rate: int) -> np.ndarray:
    """Stored features stay as they are."""
    if samples.ndim != 1:
        return samples
    return _to_usual_level(InMemory(samples, rate)).read(0, len(samples))
