"""Recordings and arrays as the mono samples that a model takes."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

from espnet_geo.audio import vad
from espnet_geo.audio.level import is_in_range, normalised, within_range
from espnet_geo.audio.mixing import Mix
from espnet_geo.audio.opener import Media, Source, read_at, refuse_long_recording
from espnet_geo.audio.waveform import (
    SAMPLE_RATE,
    InMemory,
    OnDisk,
    Waveform,
    as_pcm,
    resampled,
    wav_writer,
)
from espnet_geo.errors import InputError

# Attention needs memory in the square of the length. The paper's longest input is 60 s.
MAX_SECONDS = 180
# Annotation tools round their times.
MAX_OVERSHOOT_SECONDS = 0.5
MOST_ARRAY_CHANNELS = 16
IN_MEMORY_BYTES = 4_000_000  # of a decoded channel; a longer one goes to disk
_BROWSER_CODECS = {
    "wav": ("pcm_u8", "pcm_s16le", "pcm_s24le", "pcm_f32le"),
    "flac": ("flac",),
    "mp3": ("mp3", "mp3float"),
    "ogg": ("vorbis", "opus"),
    "mov": ("aac",),
}
# By channel, where None is the mix.
Channels = dict[int | None, Waveform]


class _InFile(Waveform):
    """Only what is asked for is decoded."""

    def __init__(self, media: Media, container: Any) -> None:
        self._media, self._container, self.rate = media, container, media.tracks[0].rate
        self.size = round(media.seconds * self.rate)

    def read(self, first: int, last: int) -> np.ndarray:
        samples = read_at(self._container, first, last)
        if last - first - len(samples) > MAX_OVERSHOOT_SECONDS * self.rate:
            raise InputError(f"{self._media.source} ends before its header says; copy it again")
        return np.pad(samples, (0, last - first - len(samples)))


@contextmanager
def _channels(media: Media, rate: int, scratch: Path | None = None) -> Iterator[list[OnDisk]]:
    """Every channel of every track, decoded at `rate` and equally long."""
    refuse_long_recording(media.seconds)
    with ExitStack() as stack:

        def empty() -> OnDisk:
            folder = str(scratch) if scratch else None
            file = stack.enter_context(tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES, dir=folder))
            return OnDisk(file, rate)

        channels = []
        for track in media.tracks:
            own = [empty() for _ in range(track.channels)]
            resampler = soxr.ResampleStream(track.rate, rate, track.channels)
            for block in chain(media.blocks(track), [np.zeros((0, track.channels), np.float32)]):
                if not np.isfinite(block).all():
                    block = np.nan_to_num(block, posinf=0, neginf=0)
                if track.rate != rate:
                    block = resampler.resample_chunk(block, last=not len(block))
                for channel, samples in zip(own, block.T, strict=True):
                    channel.append(samples)
            channels += own
        size = max(channel.size for channel in channels)
        for channel in channels:
            channel.size = size
        yield channels


def _one(media: Media, channels: list[OnDisk], channel: int | None) -> Waveform:
    if channel or len(channels) == 1:
        return channels[(channel or 1) - 1]
    return Mix(channels, [track.number for track in media.tracks for _ in range(track.channels)])


@contextmanager
def seekable(source: Source, rate: int = SAMPLE_RATE) -> Iterator[Waveform]:
    """Mono audio at its own level. One that allows no exact seeking is first decoded, at `rate`."""
    media = Media(source)
    if media.channels == 1 and media.seeks_exactly:
        with media.opened() as container:
            yield _InFile(media, container)
    else:
        with _channels(media, rate) as channels:
            yield _one(media, channels, None)


@contextmanager
def whole_recording(
    audio: Path,
    scratch: Path,
    channel: int | None = None,
    each_channel: bool = False,
    keeps_level: bool = False,
) -> Iterator[Channels]:
    """At 16 kHz, with the speech at the usual level, so that no gain changes a result.

    With `keeps_level`, only a level that is out of range is changed.
    """
    (media := Media(audio)).check_channel(channel)
    with _channels(media, SAMPLE_RATE, scratch) as channels:
        own: Channels = dict(enumerate(channels, 1))
        if not each_channel:
            own = {channel: _one(media, channels, channel)}
        if keeps_level and all(map(is_in_range, own.values())):
            yield own
            return
        # One gain for all, as loudness tells a channel's own speaker from crosstalk.
        level = max(map(vad.speech_level, own.values()))
        yield {number: normalised(waveform, level) for number, waveform in own.items()}


def _as_pcm_blocks(source: Source, scratch: Path, channel: int | None) -> Iterator[np.ndarray]:
    (media := Media(source)).check_channel(channel)
    with _channels(media, SAMPLE_RATE, scratch) as channels:
        yield from map(as_pcm, within_range(_one(media, channels, channel)).blocks())


def convert(source: Source, target: Path, channel: int | None = None) -> None:
    """Write one channel, or the mix, as 16 kHz WAV."""
    with wav_writer(target) as wav:
        for block in _as_pcm_blocks(source, target.parent, channel):
            wav.writeframesraw(block.tobytes())


def convert_to_flac(source: Source, target: Path, channel: int | None = None) -> None:
    # On Windows libsndfile reads bytes in the code page. Elsewhere only bytes can hold any name.
    name = str(target) if sys.platform == "win32" else bytes(target)
    with soundfile.SoundFile(name, "w", SAMPLE_RATE, 1, format="FLAC") as flac:
        for block in _as_pcm_blocks(source, target.parent, channel):
            flac.write(block)


def plays_in_browsers(media: Media) -> bool:
    """Whether it is in a form that browsers commonly play."""
    codecs = _BROWSER_CODECS.get(media.format.partition(",")[0], ())
    return len(media.tracks) == 1 and media.channels <= 2 and media.tracks[0].codec in codecs


def duration_of(path: Path, needed: float = 0.0, channel: int | None = None) -> float:
    """A header may only estimate it, so a recording that seems under `needed` is measured."""
    (media := Media(path)).check_channel(channel)
    if not media.seconds or needed > media.seconds + MAX_OVERSHOOT_SECONDS:
        return max(sum(map(len, media.blocks(track))) / track.rate for track in media.tracks)
    return media.seconds


def clip_end(start: float, end: float | None, duration: float) -> float:
    """Where a stretch of a recording really ends. None runs to the end."""
    end = duration if end is None else end
    if max(start, end) > duration + MAX_OVERSHOOT_SECONDS:
        raise InputError(
            f"runs to {max(start, end):g} s, but the audio ends at {duration:g} s; fix the times"
        )
    return max(start, min(end, duration))


def refuse_too_long(seconds: float) -> None:
    if seconds > MAX_SECONDS:
        raise InputError(
            f"lasts {seconds:.0f} s, over the limit of {MAX_SECONDS} s; cut it into segments"
        )


def read_stretch(
    waveform: Waveform, rate: int, start: float = 0.0, end: float | None = None
) -> np.ndarray:
    end = clip_end(start, end, waveform.seconds)
    refuse_too_long(end - start)
    first, last = (min(round(time * waveform.rate), waveform.size) for time in (start, end))
    if first == last:
        return np.zeros(0, np.float32)
    return resampled(waveform.read(first, last), waveform.rate, rate)


def as_samples(
    audio: np.ndarray, rate: int, target_rate: int, is_utterance: bool = True
) -> np.ndarray:
    """A caller's array as mono float32 at `target_rate`."""
    audio = np.asarray(audio)
    if audio.dtype == np.int16:
        audio = audio / 32768
    if audio.ndim == 2 and 0 < len(audio) <= MOST_ARRAY_CHANNELS < audio.shape[1]:
        audio = audio.T  # torchaudio and librosa put the channels first
    is_shaped = audio.ndim == 1 or (audio.ndim == 2 and 0 < audio.shape[1] <= MOST_ARRAY_CHANNELS)
    if audio.dtype.kind != "f" or not is_shaped or not rate > 0:
        raise InputError(
            f"got {audio.dtype} of shape {audio.shape} at {rate} Hz; "
            "give floats in [-1, 1] or int16, as (samples,) or (samples, channels)"
        )
    if is_utterance:
        refuse_too_long(len(audio) / rate)
    audio = resampled(audio.astype(np.float32), rate, target_rate)
    if audio.ndim == 1:
        return audio
    if audio.shape[1] == 1 or not np.isfinite(audio).all():
        return np.asarray(audio.mean(axis=1))
    channels = [InMemory(samples, target_rate) for samples in audio.T]
    return Mix(channels, [0] * len(channels)).read(0, len(audio))
