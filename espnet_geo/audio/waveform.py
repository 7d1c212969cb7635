"""Mono audio to read from at any point, in memory that does not grow with its length."""

import math
import wave
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import soxr

SAMPLE_RATE = 16_000
BLOCK_SAMPLES = 1 << 18


class Waveform(ABC):
    rate: int
    size: int  # in samples

    @abstractmethod
    def read(self, first: int, last: int) -> np.ndarray:
        """The samples from `first` up to `last`, in float32."""

    @property
    def seconds(self) -> float:
        return self.size / self.rate

    def blocks(
        self, samples: int = BLOCK_SAMPLES, first: int = 0, last: float = math.inf
    ) -> Iterator[np.ndarray]:
        last = int(min(last, self.size))
        return (self.read(at, min(at + samples, last)) for at in range(first, last, samples))


class InMemory(Waveform):
    def __init__(self, samples: np.ndarray, rate: int) -> None:
        self._samples, self.rate, self.size = samples, rate, len(samples)

    def read(self, first: int, last: int) -> np.ndarray:
        return self._samples[first:last]


@dataclass
class OnDisk(Waveform):
    """Floats, so that nothing is clipped or rounded away before its level is known."""

    file: IO[bytes]
    rate: int
    size: int = 0

    def append(self, samples: np.ndarray) -> None:
        self.size += self.file.write(samples.tobytes()) // samples.itemsize

    def read(self, first: int, last: int) -> np.ndarray:
        samples = np.zeros(last - first, np.float32)  # a shorter track ends in silence
        self.file.seek(first * samples.itemsize)
        self.file.readinto(samples)  # type: ignore[attr-defined]
        return samples


class Scaled(Waveform):
    def __init__(self, waveform: Waveform, gain: float, offset: float = 0.0) -> None:
        self._waveform, self._gain, self._offset = waveform, gain, offset
        self.rate, self.size = waveform.rate, waveform.size

    def read(self, first: int, last: int) -> np.ndarray:
        return np.asarray((self._waveform.read(first, last) - self._offset) * self._gain)


def resampled(samples: np.ndarray, rate: int, target_rate: int) -> np.ndarray:
    return samples if rate == target_rate else np.asarray(soxr.resample(samples, rate, target_rate))


def wav_writer(target: Path | IO[bytes], rate: int = SAMPLE_RATE) -> wave.Wave_write:
    """Mono, 16 bits. With libsndfile, a full disk would pass for a fault of the source."""
    out = wave.open(str(target) if isinstance(target, Path) else target, "wb")  # noqa: SIM115
    out.setparams((1, 2, rate, 0, "NONE", ""))
    return out


def as_pcm(samples: np.ndarray) -> np.ndarray:
    """The exact inverse of reading 16-bit audio as floats."""
    return np.asarray(np.clip(np.rint(samples * 32768), -32768, 32767), np.int16)
