"""Kaldi's `make_fbank_pitch.sh` at 16 kHz, with 80 mel bins and its random noise off."""

import numpy as np
from scipy.special import expit

from espnet_geo.audio.fbank import BINS, WINDOW, log_mel
from espnet_geo.audio.pitch import track_pitch
from espnet_geo.errors import InputError

CONTEXT_FRAMES = 75


def extract(waveform: np.ndarray) -> np.ndarray:
    samples = np.asarray(waveform)
    if samples.ndim != 1 or samples.dtype.kind != "f" or not np.isfinite(samples).all():
        raise InputError(
            f"got {samples.dtype} of shape {samples.shape}; give finite mono floats in [-1, 1]"
        )
    if len(samples) < WINDOW:
        return np.zeros((0, BINS + 3), np.float32)
    # Kaldi reads 16-bit values as they are.
    samples = np.multiply(samples, 32768, dtype=np.float32)
    pitch = _pitch_features(*track_pitch(samples))
    mel = log_mel(samples)
    return np.concatenate([mel, pitch[: len(mel)]], axis=1, dtype=np.float32)


def _pitch_features(nccf: np.ndarray, hertz: np.ndarray) -> np.ndarray:
    """Voicing, log pitch less its local mean, and the change in log pitch (Ghahremani 2014)."""
    log_pitch, strength = np.log(hertz), np.minimum(np.abs(nccf), 1)
    voiced = expit(
        -5.2
        + 5.4 * np.exp(7.5 * (strength - 1))
        + 4.8 * strength
        - 2 * np.exp(-10 * strength)
        + 4.2 * np.exp(20 * (strength - 1))
    )

    def window_sums(values: np.ndarray) -> np.ndarray:
        return np.convolve(values, np.ones(2 * CONTEXT_FRAMES + 1))[CONTEXT_FRAMES:-CONTEXT_FRAMES]

    local_mean = window_sums(voiced * log_pitch) / window_sums(voiced)
    slope = np.correlate(np.pad(log_pitch, 2, "edge"), np.arange(-2, 3) / 10)
    voicing = (1.0001 - np.clip(nccf, -1, 1)) ** 0.15 - 1
    return np.stack([2 * voicing, 2 * (log_pitch - local_mean), 10 * slope], axis=1)
