"""Recordings: files, or the output of a `wav.scp` pipe."""

import errno
import io
import os
import shlex
import subprocess
import tempfile
import wave
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from itertools import chain, repeat, takewhile
from pathlib import Path
from typing import IO, Any, NamedTuple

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
BLOCK_SAMPLES = 1 << 18
# Other formats, such as playlists, can make FFmpeg open further files or addresses.
_FFMPEG_FORMATS = "mp3,mov,aac,asf,amr,mpeg,avi,matroska"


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


class Sound(NamedTuple):
    """An open recording."""

    rate: int
    channels: int
    seconds: float  # by its header
    blocks: Iterator[np.ndarray]  # (samples, channels), once from start to end
    file: soundfile.SoundFile | None = None  # where it allows exact seeking

    def check_channel(self, channel: int | None) -> None:
        if channel and channel > self.channels:
            raise InputError(f"channel {channel} was chosen, but the audio has {self.channels}")


@contextmanager
def open_audio(source: Source) -> Iterator[Sound]:
    """The one opener, which goes by content. libsndfile reads what it can seek in exactly."""
    if isinstance(source, Path) and not os.path.isfile(source):
        raise InputError(f"no audio file {source}")
    piped = source.run() if isinstance(source, Pipe) else b""
    file = None
    with suppress(soundfile.LibsndfileError):
        file = soundfile.SoundFile(bytes(source) if isinstance(source, Path) else io.BytesIO(piped))
    with file if file is not None else nullcontext():
        # It garbles the start of each block of an MP3, and cuts off one with no length tag.
        if file is None or file.format == "MP3":
            with source.open("rb") if isinstance(source, Path) else io.BytesIO(piped) as data:
                yield from _open_with_ffmpeg(source, data)
            return
        blocks = (file.read(BLOCK_SAMPLES, "float32", always_2d=True) for _ in repeat(None))
        try:
            rate, seconds = file.samplerate, seconds_of(file)
            yield Sound(rate, file.channels, seconds, takewhile(len, blocks), file)
        except soundfile.LibsndfileError as error:
            raise InputError(f"cannot read {source} as audio: {error.error_string}") from error


def _open_with_ffmpeg(source: Source, data: IO[bytes]) -> Iterator[Sound]:
    import av  # slow to import

    try:
        with av.open(data, "r", options={"format_whitelist": _FFMPEG_FORMATS}) as container:
            if not container.streams.audio:
                raise InputError(f"{source} has no sound track")
            track: Any = container.streams.audio[0]
            codec, seconds = track.codec_context, (container.duration or 0) / av.time_base
            yield Sound(codec.rate, codec.channels, seconds, _ffmpeg_blocks(track, codec.rate))
    except (av.FFmpegError, OSError) as error:
        if error.errno == errno.ENOSPC:  # of the caller's writing
            raise
        raise InputError(f"cannot read {source} as audio: {error.strerror}") from error


def _ffmpeg_blocks(track: Any, rate: int) -> Iterator[np.ndarray]:
    import av

    gather = av.AudioResampler("fltp", rate=rate, frame_size=BLOCK_SAMPLES)
    for packet in track.container.demux(track):
        try:
            frames = packet.decode()
        except av.InvalidDataError:  # a tag, or a frame that players skip too
            continue
        try:
            gathered = [block for frame in frames for block in gather.resample(frame)]
        except ValueError as error:
            raise InputError("the rate or the channels change midway; convert it to WAV") from error
        yield from (block.to_ndarray().T for block in gathered)
    yield from (block.to_ndarray().T for block in gather.resample(None))


@contextmanager
def seekable(source: Source, rate: int = SAMPLE_RATE) -> Iterator[soundfile.SoundFile]:
    """Audio to seek in. One that does not allow it is first decoded, at `rate`."""
    with open_audio(source) as sound:
        if sound.file is not None:
            yield sound.file
            return
        with tempfile.TemporaryFile() as scratch:
            write_mono(sound, {None: scratch}, rate)
            scratch.seek(0)
            with soundfile.SoundFile(scratch) as decoded:
                yield decoded


def seconds_of(sound: soundfile.SoundFile) -> float:
    return float(sound.frames / sound.samplerate)


def duration_of(path: Path, needed: float = 0.0, channel: int | None = None) -> float:
    """A header may only estimate it, so a recording that seems under `needed` is measured."""
    with open_audio(path) as sound:
        sound.check_channel(channel)
        if needed > sound.seconds + MAX_OVERSHOOT_SECONDS:
            return sum(map(len, sound.blocks)) / sound.rate
        return sound.seconds


def clip_end(start: float, end: float | None, duration: float) -> float:
    """Where a stretch of a recording really ends. None runs to the end."""
    end = duration if end is None else end
    if max(start, end) > duration + MAX_OVERSHOOT_SECONDS:
        raise InputError(
            f"runs to {max(start, end):g} s, but the audio ends at {duration:g} s; fix the times"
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


def wav_writer(target: Path | IO[bytes], rate: int = SAMPLE_RATE) -> wave.Wave_write:
    """Mono, 16 bits. With libsndfile, a full disk would pass for a fault of the source."""
    out = wave.open(str(target) if isinstance(target, Path) else target, "wb")  # noqa: SIM115
    out.setparams((1, 2, rate, 0, "NONE", ""))
    return out


def write_mono(
    sound: Sound, targets: Mapping[int | None, Path | IO[bytes]], rate: int = SAMPLE_RATE
) -> None:
    """Write WAV files a block at a time. Each key is a channel, or None for the mean of all."""
    mean = np.full(sound.channels, 1 / sound.channels, np.float32)
    with ExitStack() as files:
        outputs = []
        for channel, target in targets.items():
            sound.check_channel(channel)
            resampler = soxr.ResampleStream(sound.rate, rate, 1)
            outputs.append((channel, resampler, files.enter_context(wav_writer(target, rate))))
        for block in chain(sound.blocks, [np.zeros((0, sound.channels), np.float32)]):
            for channel, resampler, wav in outputs:
                mono = np.nan_to_num(block[:, channel - 1] if channel else block @ mean)
                resampled = resampler.resample_chunk(mono, last=not len(block))
                wav.writeframesraw(as_pcm(resampled).tobytes())


def convert(source: Source, target: Path, channel: int | None = None) -> None:
    """Write one channel, or the mean of all, as 16 kHz WAV."""
    with open_audio(source) as sound:
        write_mono(sound, {channel: target})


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
