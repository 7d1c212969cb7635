"""Recordings: files, or the output of a `wav.scp` pipe."""

import io
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr

from espnet_geo.errors import InputError

SAMPLE_RATE = 16_000
# Attention needs memory in the square of the length. The paper's longest input is 60 s.
MAX_SECONDS = 180
# Annotation tools round their times.
MAX_OVERSHOOT_SECONDS = 0.5
MAX_CHANNELS = 16


@dataclass(frozen=True)
class Pipe:
    """A shell command that writes audio. Only a `wav.scp` line can make one."""

    command: str

    def __str__(self) -> str:
        return f"{self.command} |"

    def run(self) -> bytes:
        done = subprocess.run(
            self.command, shell=True, capture_output=True, stdin=subprocess.DEVNULL
        )
        if done.returncode:
            reason = " ".join(done.stderr.decode(errors="replace").split())
            raise InputError(f"`{self}` failed with status {done.returncode}: {reason}")
        return done.stdout


Source = Path | Pipe


def files_behind(source: Source) -> list[Path]:
    """The files whose change would change the audio, as far as a command shows them."""
    if isinstance(source, Path):
        return [source]
    try:
        return [Path(word) for word in shlex.split(source.command) if Path(word).is_file()]
    except (ValueError, OSError):
        return []


@contextmanager
def open_audio(source: Source) -> Iterator[soundfile.SoundFile]:
    if isinstance(source, Path) and not source.is_file():
        raise InputError(f"no audio file {source}")
    try:
        with soundfile.SoundFile(
            io.BytesIO(source.run()) if isinstance(source, Pipe) else source
        ) as sound:
            yield sound
    except soundfile.LibsndfileError as error:
        raise InputError(f"cannot read {source} as audio: {error.error_string}") from error


def seconds_of(sound: soundfile.SoundFile) -> float:
    return float(sound.frames / sound.samplerate)


def clip_end(start: float, end: float | None, duration: float) -> float:
    """Where a stretch of a recording really ends. None runs to the end."""
    end = duration if end is None else end
    if max(start, end) > duration + MAX_OVERSHOOT_SECONDS:
        raise InputError(
            f"runs to {max(start, end):g} s, but the audio ends at {duration:g} s; mend the times"
        )
    end = max(start, min(end, duration))
    refuse_too_long(end - start)
    return end


def refuse_too_long(seconds: float) -> None:
    if seconds > MAX_SECONDS:
        raise InputError(
            f"lasts {seconds:.0f} s, over the limit of {MAX_SECONDS} s; cut it into segments"
        )


def to_mono(samples: np.ndarray, rate: int, target_rate: int) -> np.ndarray:
    """Average the channels of (samples,) or (samples, channels), and resample."""
    mono = samples if samples.ndim == 1 else samples.mean(axis=1)
    return mono if rate == target_rate else np.asarray(soxr.resample(mono, rate, target_rate))


def read_stretch(
    sound: soundfile.SoundFile, rate: int, start: float = 0.0, end: float | None = None
) -> np.ndarray:
    end = clip_end(start, end, seconds_of(sound))
    first, last = (min(round(time * sound.samplerate), sound.frames) for time in (start, end))
    if first == last:
        return np.zeros(0, np.float32)
    sound.seek(first)
    return to_mono(sound.read(last - first, dtype="float32"), sound.samplerate, rate)


def convert(sound: soundfile.SoundFile, target: Path) -> None:
    """Write a recording as 16 kHz mono, a block at a time."""
    resampler = soxr.ResampleStream(sound.samplerate, SAMPLE_RATE, 1)
    with soundfile.SoundFile(target, "w", SAMPLE_RATE, 1) as out:
        while len(block := sound.read(1 << 20, dtype="float32", always_2d=True)):
            out.write(resampler.resample_chunk(block.mean(axis=1)))
        out.write(resampler.resample_chunk(np.zeros(0, np.float32), last=True))


def as_samples(audio: np.ndarray, rate: int, target_rate: int) -> np.ndarray:
    """A caller's array as mono float32 at `target_rate`."""
    audio = np.asarray(audio)
    if audio.dtype == np.int16:
        audio = audio / 32768
    if audio.ndim == 2 and 0 < len(audio) <= MAX_CHANNELS < audio.shape[1]:
        audio = audio.T  # torchaudio and librosa put the channels first
    if audio.dtype.kind != "f" or audio.ndim not in (1, 2) or not rate > 0:
        raise InputError(
            f"got {audio.dtype} of shape {audio.shape} at {rate} Hz; "
            "give floats in [-1, 1] or int16, as (samples,) or (samples, channels)"
        )
    refuse_too_long(len(audio) / rate)
    return to_mono(audio.astype(np.float32), rate, target_rate)
