"""Recordings: files, or the output of a `wav.scp` pipe."""

import io
import os
import shlex
import subprocess
import tempfile
import wave
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple, Self

import numpy as np
import soundfile
import soxr

from espnet_geo.audio import containers
from espnet_geo.errors import InputError

SAMPLE_RATE = 16_000
# Attention needs memory in the square of the length. The paper's longest input is 60 s.
MAX_SECONDS = 180
# Annotation tools round their times.
MAX_OVERSHOOT_SECONDS = 0.5
MAX_CHANNELS = 16
BLOCK_SAMPLES = 1 << 18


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


def files_behind(source: Source | None) -> list[Path]:
    """The files whose change would change the audio, as far as a command shows them."""
    if not isinstance(source, Pipe):
        return [source] if source else []
    try:
        return [Path(word) for word in shlex.split(source.command) if Path(word).is_file()]
    except (ValueError, OSError):
        return []


@contextmanager
def _opened(source: Source) -> Iterator[soundfile.SoundFile]:
    if isinstance(source, Path) and not os.path.isfile(source):
        raise InputError(f"no audio file {source}")
    try:
        with soundfile.SoundFile(
            io.BytesIO(source.run()) if isinstance(source, Pipe) else os.fsencode(source)
        ) as sound:
            yield sound
    except soundfile.LibsndfileError as error:
        # libsndfile says of a damaged MP3 that it does not exist.
        reason = "it is damaged" if "does not exist" in error.error_string else error.error_string
        raise InputError(f"cannot read {source} as audio: {reason}") from error


@contextmanager
def open_audio(source: Source, rate: int = SAMPLE_RATE) -> Iterator[soundfile.SoundFile]:
    """Audio to seek in. An MP3 allows no exact seeking, so it is first decoded, at `rate`."""
    with _opened(source) as sound:
        if sound.format != "MP3":
            yield sound
            return
        with tempfile.TemporaryFile() as scratch:
            _write_mono(Stream.of(sound), scratch, rate, None)
            scratch.seek(0)
            with soundfile.SoundFile(scratch) as decoded:
                yield decoded


def seconds_of(sound: soundfile.SoundFile) -> float:
    return float(sound.frames / sound.samplerate)


def duration_of(path: Path, needed: float = 0.0, channel: int | None = None) -> float:
    """A header may only estimate it, so a recording that seems under `needed` is measured."""
    with streamed(path) as stream:
        _refuse_absent(channel, stream.channels)
        if needed > stream.seconds + MAX_OVERSHOOT_SECONDS:
            return sum(map(len, stream.blocks)) / stream.rate
        return stream.seconds


def is_plain_audio(path: Path) -> bool:
    """Of a WAV or FLAC file."""
    with _opened(path) as sound:
        return sound.format != "MP3" and (sound.samplerate, sound.channels) == (SAMPLE_RATE, 1)


def _refuse_absent(channel: int | None, channels: int) -> None:
    if channel and channel > channels:
        raise InputError(f"channel {channel} was chosen, but the audio has {channels}")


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


def _blocks(sound: soundfile.SoundFile) -> Iterator[np.ndarray]:
    """The whole recording, as (samples, channels)."""
    if sound.format != "MP3":
        while len(block := sound.read(BLOCK_SAMPLES, dtype="float32", always_2d=True)):
            yield block
        return
    # libsndfile garbles the start of each block of an MP3, and cuts off one with no length tag.
    name = sound.name
    source = (
        io.BytesIO(name.getvalue()) if isinstance(name, io.BytesIO) else Path(os.fsdecode(name))
    )
    with containers.opened(source, "mp3") as track:
        yield from containers.blocks(track, sound.samplerate, BLOCK_SAMPLES)


class Stream(NamedTuple):
    """A recording to read once, from start to end."""

    rate: int
    channels: int
    seconds: float  # by its header
    blocks: Iterator[np.ndarray]

    @classmethod
    def of(cls, sound: soundfile.SoundFile) -> Self:
        return cls(sound.samplerate, sound.channels, seconds_of(sound), _blocks(sound))


@contextmanager
def streamed(source: Source) -> Iterator[Stream]:
    if isinstance(source, Path) and source.suffix.lower() in containers.SUFFIXES:
        with containers.opened(source) as track:
            rate, channels = track.codec_context.rate, track.codec_context.channels
            blocks = containers.blocks(track, rate, BLOCK_SAMPLES)
            yield Stream(rate, channels, containers.seconds_of(track), blocks)
    else:
        with _opened(source) as sound:
            yield Stream.of(sound)


def wav_writer(target: Path | IO[bytes], rate: int = SAMPLE_RATE) -> wave.Wave_write:
    """Mono, 16 bits. With libsndfile, a full disk would pass for a fault of the source."""
    out = wave.open(str(target) if isinstance(target, Path) else target, "wb")  # noqa: SIM115
    out.setparams((1, 2, rate, 0, "NONE", ""))
    return out


def _write_mono(stream: Stream, target: Path | IO[bytes], rate: int, channel: int | None) -> None:
    _refuse_absent(channel, stream.channels)
    resampler = soxr.ResampleStream(stream.rate, rate, 1)

    def write(samples: np.ndarray, last: bool = False) -> None:
        out.writeframesraw(as_pcm(resampler.resample_chunk(samples, last)).tobytes())

    with wav_writer(target, rate) as out:
        for block in stream.blocks:
            weights = np.full(block.shape[1], 1 / block.shape[1], np.float32)
            mono = np.ascontiguousarray(block[:, channel - 1]) if channel else block @ weights
            write(np.nan_to_num(mono, copy=False))
        write(np.zeros(0, np.float32), last=True)


def convert(source: Source, target: Path, channel: int | None = None) -> None:
    """Write one channel, or the mean of all, as 16 kHz WAV, a block at a time."""
    with streamed(source) as stream:
        _write_mono(stream, target, SAMPLE_RATE, channel)


def as_pcm(samples: np.ndarray) -> np.ndarray:
    """The exact inverse of reading 16-bit audio as floats."""
    return np.asarray(np.clip(np.rint(samples * 32768), -32768, 32767), np.int16)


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
