"""Kaldi's log mel filter bank, at its defaults for 16 kHz with 80 bins and no dither.

In a bin far below its frame's peak, float32 rounding is a visible share of the energy: torchaudio,
and even exact arithmetic, differ from Kaldi there by up to 0.03. So the transform is a split-radix
one that rounds as Kaldi's does.
"""

import numba
import numpy as np
from scipy.sparse import csr_array

WINDOW, SHIFT, BINS = 400, 160, 80
POINTS = 256  # complex; each holds two of the 512 real samples
Float = np.float32


def _mel_weights() -> np.ndarray:
    def mel(hertz: np.ndarray) -> np.ndarray:
        return np.asarray(1127 * np.log(1 + hertz.astype(Float) / 700, dtype=float).astype(Float))

    low, high = mel(np.array([20, 8000]))
    edges = low + np.arange(BINS + 2, dtype=Float) * ((high - low) / (BINS + 1))
    at = mel(np.arange(POINTS) * 8000 / POINTS)[:, None]
    rising, falling = (at - edges[:-2]) / np.diff(edges)[:-1], (edges[2:] - at) / np.diff(edges)[1:]
    return np.asarray(np.maximum(0, np.minimum(rising, falling)))


def _stages(start: int, size: int) -> list[tuple[int, int]]:
    """The blocks that a split-radix transform works on, in order: a half and two quarters."""
    if size < 2:
        return []
    parts = ((start, size // 2), (start + size // 2, size // 4), (start + 3 * size // 4, size // 4))
    return [(start, size), *(stage for part in parts for stage in _stages(*part))]


_WEIGHTS = csr_array(_mel_weights().T)
_POVEY = ((0.5 - 0.5 * np.cos(2 * np.pi * np.arange(WINDOW) / (WINDOW - 1))) ** 0.85).astype(Float)
_STAGES = np.array(_stages(0, POINTS))
_BIT_REVERSED = np.array([int(f"{n:08b}"[::-1], 2) for n in range(POINTS)])
_ROOT = np.complex64(np.exp(-1j * float(Float(np.pi / POINTS))))


@numba.njit(cache=True, nogil=True, inline="always")
def _rotate(re: np.ndarray, im: np.ndarray, row: int, turn: int) -> None:
    """By -2 pi turn / POINTS, with three multiplications, or two for an odd eighth of a circle."""
    angle = Float(2 * np.pi * turn / POINTS)
    cos, sin, half = np.cos(angle), np.sin(angle), Float(np.sqrt(0.5))
    for f in range(re.shape[1]):
        x, y = re[row, f], im[row, f]
        if turn == POINTS // 8:
            re[row, f], im[row, f] = half * (x + y), half * (y - x)
        elif turn == 3 * POINTS // 8:
            re[row, f], im[row, f] = half * (y - x), -half * (x + y)
        else:
            shared = cos * (x + y)
            re[row, f], im[row, f] = (sin - cos) * y + shared, -(sin + cos) * x + shared


@numba.njit(cache=True, nogil=True)
def _power(re: np.ndarray, im: np.ndarray) -> np.ndarray:
    """(POINTS, frames), from the frames' even and odd samples, which are overwritten."""
    for start, size in _STAGES:
        for a in range(start, start + size // 2):
            for part in (re, im):
                one, other = part[a], part[a + size // 2]
                for f in range(len(one)):
                    one[f], other[f] = one[f] + other[f], one[f] - other[f]
        for n in range(size // 4):
            a, b = start + size // 2 + n, start + 3 * size // 4 + n
            for f in range(re.shape[1]):
                w, x, y, z = re[a, f], im[a, f], re[b, f], im[b, f]
                re[a, f], im[a, f], re[b, f], im[b, f] = w + z, x - y, w - z, x + y
            if n:
                _rotate(re, im, a, n * POINTS // size)
                _rotate(re, im, b, 3 * n * POINTS // size)
    # Part the spectra of the even and the odd samples, and join them into the real signal's.
    power, twiddle = np.zeros_like(re), np.complex64(1)
    for k in range(1, POINTS // 2 + 1):
        twiddle *= _ROOT
        a, b = _BIT_REVERSED[k], _BIT_REVERSED[POINTS - k]
        for f in range(re.shape[1]):
            even_re, even_im = re[a, f] + re[b, f], im[a, f] - im[b, f]
            odd_re, odd_im = im[a, f] + im[b, f], re[b, f] - re[a, f]
            x = twiddle.real * odd_re - twiddle.imag * odd_im
            y = twiddle.real * odd_im + twiddle.imag * odd_re
            power[POINTS - k, f] = ((even_re - x) ** 2 + (even_im - y) ** 2) / 4
            power[k, f] = ((even_re + x) ** 2 + (even_im + y) ** 2) / 4
    return power


def log_mel(samples: np.ndarray) -> np.ndarray:
    """(frames, BINS), from float32 samples on the scale of 16-bit integers."""
    windows, blocks = np.lib.stride_tricks.sliding_window_view(samples, WINDOW)[::SHIFT], []
    for frames in np.array_split(windows, -(-len(windows) // 128)):  # to stay in the cache
        frames = (frames - frames.sum(axis=1, keepdims=True) / WINDOW).T
        frames[1:] -= 0.97 * frames[:-1]  # the window is 0 at the first sample
        parts = np.zeros((2, POINTS, frames.shape[1]), Float)
        windowed = frames * _POVEY[:, None]
        parts[:, : WINDOW // 2] = windowed.reshape(WINDOW // 2, 2, -1).swapaxes(0, 1)
        energies = (_WEIGHTS @ _power(*parts)).T
        blocks.append(np.log(np.maximum(energies, np.finfo(Float).eps)))
    return np.concatenate(blocks)
