"""The pitch tracker of Ghahremani et al. (ICASSP 2014), at Kaldi's defaults for 16 kHz."""

import math

import numba
import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

RATE, DECIMATION = 4000, 4  # at which the correlations are taken
WINDOW, SHIFT = 100, 40
LOWPASS_HZ, MIN_F0, MAX_F0, SOFT_MIN_F0 = 1000, 50, 400, 10
FIRST_LAG, LAST_LAG = 8, 82  # in samples; MAX_F0 and MIN_F0 with room for the interpolation
LAG_STEP, PENALTY, BALLAST = 1.005, 0.1, 7000


def _sinc_filter(seconds: np.ndarray, cutoff: float, zeros: int, rate: int) -> np.ndarray:
    reach = zeros / (2 * cutoff)
    hann = np.where(np.abs(seconds) < reach, (1 + np.cos(np.pi * seconds / reach)) / 2, 0)
    return np.asarray(hann * np.sinc(2 * cutoff * seconds) * 2 * cutoff / rate, np.float32)


# The candidates, in seconds, and how they are interpolated from whole lags.
_LAGS = LAG_STEP ** np.arange(int(math.log(MAX_F0 / MIN_F0, LAG_STEP)) + 1) / MAX_F0
_WHOLE_LAGS = np.arange(FIRST_LAG, LAST_LAG + 1) / RATE
_INTERPOLATION = _sinc_filter(_LAGS - _WHOLE_LAGS[:, None], RATE / 2, 5, RATE)
_LOWPASS = _sinc_filter(np.arange(-8, 9) / (RATE * DECIMATION), LOWPASS_HZ, 1, RATE * DECIMATION)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _correlate(signal: np.ndarray, frames: int) -> tuple[np.ndarray, np.ndarray]:
    """For each frame and whole lag, the inner product and the product of the two energies."""
    inner = np.empty((frames, LAST_LAG - FIRST_LAG + 1), np.float32)
    energies = np.empty_like(inner)
    for frame in range(frames):
        window = signal[frame * SHIFT : frame * SHIFT + WINDOW + LAST_LAG]
        window = window - np.float32(window[:WINDOW].mean())
        own = (window[:WINDOW] ** 2).sum()
        for lag in range(FIRST_LAG, LAST_LAG + 1):
            later, product, energy = window[lag:], np.float32(0), np.float32(0)
            for n in range(WINDOW):
                product += window[n] * later[n]
                energy += later[n] * later[n]
            inner[frame, lag - FIRST_LAG], energies[frame, lag - FIRST_LAG] = product, own * energy
    return inner, energies


@numba.njit(cache=True, nogil=True)
def _best_path(costs: np.ndarray, penalty: float) -> np.ndarray:
    """Viterbi, where going from state j to i costs penalty * (i - j)^2.

    The best j for every i lies on the lower envelope of parabolas, which one sweep finds.
    """
    frames, states = costs.shape
    came_from = np.empty((frames, states), np.int16)
    total, heights = np.zeros(states), np.empty(states)
    hull = np.empty(states, np.int64)
    for frame in range(frames):
        top = -1
        for j in range(states):
            heights[j] = total[j] + penalty * j * j
            while top > 0 and (heights[j] - heights[hull[top]]) * (hull[top] - hull[top - 1]) <= (
                heights[hull[top]] - heights[hull[top - 1]]
            ) * (j - hull[top]):
                top -= 1
            top += 1
            hull[top] = j
        at = 0
        for i in range(states):
            while at < top and heights[hull[at + 1]] - heights[hull[at]] < 2 * penalty * i * (
                hull[at + 1] - hull[at]
            ):
                at += 1
            j = came_from[frame, i] = hull[at]
            total[i] = heights[j] + penalty * i * (i - 2 * j) + costs[frame, i]
    path = np.empty(frames, np.int64)
    path[-1] = total.argmin()
    for frame in range(frames - 1, 0, -1):
        path[frame - 1] = came_from[frame, path[frame]]
    return path


def track_pitch(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every 10 ms, the normalised cross-correlation at the pitch, and the pitch in Hz."""
    signal = sliding_window_view(np.pad(samples, 8), len(_LOWPASS))[::DECIMATION] @ _LOWPASS
    frames = (len(signal) - WINDOW) // SHIFT + 1
    inner, energies = _correlate(np.pad(signal, (0, LAST_LAG)), frames)

    def normalised(ballast: float) -> np.ndarray:
        scale = np.sqrt(energies + np.float32(ballast))
        return np.asarray(np.divide(inner, scale, out=np.zeros_like(inner), where=scale > 0))

    # The ballast pulls quiet frames to 0, so that the track runs on through them.
    for_pitch = normalised(BALLAST * (WINDOW * float(signal.var(dtype=np.float64))) ** 2)
    # torch multiplies, so that its setting for threads holds here too.
    preferred = torch.from_numpy(_INTERPOLATION * (SOFT_MIN_F0 * _LAGS - 1).astype(np.float32))
    costs = (torch.from_numpy(for_pitch) @ preferred).numpy()
    path = _best_path(costs, PENALTY * math.log(LAG_STEP) ** 2)
    return (normalised(0) * _INTERPOLATION.T[path]).sum(axis=1), 1 / _LAGS[path]
