"""The pitch tracker of Ghahremani et al. (ICASSP 2014), at Kaldi's defaults for 16 kHz."""

import math
from collections.abc import Iterable

import numba
import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

RATE, DECIMATION = 4000, 4  # at which the correlations are taken
WINDOW, SHIFT = 100, 40
LOWPASS_HZ, MIN_F0, MAX_F0, SOFT_MIN_F0 = 1000, 50, 400, 10
FIRST_LAG, LAST_LAG = 8, 82  # in samples; MAX_F0 and MIN_F0 with room for the interpolation
LAG_STEP, PENALTY, BALLAST = 1.005, 0.1, 7000
BLOCK_FRAMES = 4096  # the costs of all frames would take more memory than the audio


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
def _advance(total: np.ndarray, costs: np.ndarray, penalty: float) -> np.ndarray:
    """Viterbi's steps through (frames, states). Updates `total`, and returns the back pointers.

    The best j for every i lies on the lower envelope of parabolas, which one sweep finds.
    """
    frames, states = costs.shape
    came_from = np.empty((frames, states), np.int16)
    heights, hull = np.empty(states), np.empty(states, np.int64)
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
    return came_from


def _best_path(costs: Iterable[np.ndarray], states: int, penalty: float) -> np.ndarray:
    """Through blocks of frames, where going from state j to i costs penalty * (i - j)^2."""
    total = np.zeros(states)
    came_from = [_advance(total, block, penalty) for block in costs]
    path = [total.argmin()]
    while came_from:
        for pointers in came_from.pop()[::-1]:
            path.append(pointers[path[-1]])
    return np.array(path[-2::-1])


def _normalised(inner: np.ndarray, energies: np.ndarray, ballast: float) -> np.ndarray:
    scale = np.sqrt(energies + np.float32(ballast))
    return np.asarray(np.divide(inner, scale, out=np.zeros_like(inner), where=scale > 0))


def track_pitch(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every 10 ms, the normalised cross-correlation at the pitch, and the pitch in Hz."""
    signal = sliding_window_view(np.pad(samples, 8), len(_LOWPASS))[::DECIMATION] @ _LOWPASS
    frames = (len(signal) - WINDOW) // SHIFT + 1
    inner, energies = _correlate(np.pad(signal, (0, LAST_LAG)), frames)
    blocks = [slice(first, first + BLOCK_FRAMES) for first in range(0, frames, BLOCK_FRAMES)]
    # The ballast pulls quiet frames to 0, so that the track runs on through them.
    ballast = BALLAST * (WINDOW * float(signal.var(dtype=np.float64))) ** 2
    for_pitch = (_normalised(inner[own], energies[own], ballast) for own in blocks)
    # torch multiplies, so that its setting for threads holds here too.
    preferred = torch.from_numpy(_INTERPOLATION * (SOFT_MIN_F0 * _LAGS - 1).astype(np.float32))
    costs = ((torch.from_numpy(own) @ preferred).numpy() for own in for_pitch)
    path = _best_path(costs, len(_LAGS), PENALTY * math.log(LAG_STEP) ** 2)
    at_pitch = (
        (_normalised(inner[own], energies[own], 0) * _INTERPOLATION.T[path[own]]).sum(axis=1)
        for own in blocks
    )
    return np.concatenate(list(at_pitch)), 1 / _LAGS[path]
