"""The one opener of audio, on FFmpeg's libraries. It goes by content, not by suffix."""

import errno
import io
import os
import re
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from espnet_geo.errors import InputError

MAX_HOURS = 24
MAX_CHANNELS = 64
BLOCK_SAMPLES = 1 << 17
MOST_RETRIES = 1000
# Timestamps are rounded, in some containers by tens of milliseconds.
JITTER_SECONDS = 0.07
# A clock that jumps back by more than this has restarted, as where two files were joined.
RESTART_SECONDS = 1.0
# These have no timestamps, so FFmpeg only counts the frames that it finds.
_BARE_STREAMS = ("mp3", "aac", "loas", "ac3", "eac3", "amr")
# Other formats, such as playlists, can make FFmpeg open further files or addresses.
_FORMATS = (
    *_BARE_STREAMS, "wav", "w64", "aiff", "caf", "au", "flac", "wv", "ape", "tta", "ogg",
    "nistsphere", "nsp", "ircam", "voc", "avr", "epaf", "iff", "pvf", "sds", "wve", "dss", "oma",
    "mov", "matroska", "avi", "asf", "mpeg", "mpegts", "flv", "mxf", "dv", "rm",
)  # fmt: skip
_TAG = re.compile(rb"ID3[\2-\4]\0|APETAGEX")
_LONGEST_FRAME_BYTES = 4096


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


class Track(NamedTuple):
    number: int  # from 0, among the sound tracks
    rate: int
    channels: int
    codec: str
    is_16_bit: bool


class Media:
    """A recording, as its header describes it. Channels are numbered from 1, across the tracks."""

    def __init__(self, source: Source) -> None:
        if isinstance(source, Path) and not os.path.isfile(source):
            raise InputError(f"no audio file {source}")
        self.source, self._piped = source, source.run() if isinstance(source, Pipe) else b""
        with self.opened() as container:
            self.format: str = container.format.name
            self.seconds: float = (container.duration or 0) / 1e6
            codecs = [stream.cctx for stream in container.streams.audio]
            self.tracks = [
                Track(n, codec.rate, codec.channels, codec.name, codec.format.name[:3] == "s16")
                for n, codec in enumerate(codecs)
                if codec and codec.rate and codec.channels and codec.format
            ]
        if not self.tracks:
            raise InputError(f"{source} has no sound track that can be decoded")
        if self.channels > MAX_CHANNELS:
            raise InputError(f"has {self.channels} channels, over the limit of {MAX_CHANNELS}")

    @property
    def channels(self) -> int:
        return sum(track.channels for track in self.tracks)

    def check_channel(self, channel: int | None) -> None:
        if channel is not None and not 1 <= channel <= self.channels:
            raise InputError(f"channel {channel} was chosen, but the audio has {self.channels}")

    @property
    def seeks_exactly(self) -> bool:
        is_lossless = self.tracks[0].codec.startswith(("pcm_", "flac"))
        return is_lossless and self.format in ("wav", "w64", "aiff", "flac") and self.seconds > 0

    def _file(self) -> IO[bytes]:
        return self.source.open("rb") if isinstance(self.source, Path) else io.BytesIO(self._piped)

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """FFmpeg's container. It gets an open file, as it would take some names for addresses."""
        import av  # slow to import

        # FFmpeg would search the first 32 packets of each WAV file for another codec.
        options = {"format_whitelist": ",".join(_FORMATS), "max_probe_packets": "1"}
        options["max_size"] = "16384"  # bytes in a packet of WAV; fewer packets are read sooner
        try:
            with self._file() as file, av.open(file, "r", options=options) as container:
                yield container
        except (av.FFmpegError, OSError) as error:
            if error.errno == errno.ENOSPC:  # of the caller's writing
                raise
            raise InputError(f"cannot read {self.source} as audio: {error.strerror}") from error

    def blocks(self, track: Track) -> Iterator[np.ndarray]:
        """(samples, channels) in float32, on the container's clock: what is missing is silence."""
        with self.opened() as container:
            stream = container.streams.audio[track.number]
            is_bare = self.format in _BARE_STREAMS
            frames = self._after_damage(stream) if is_bare else _after_gaps(stream)
            samples = 0
            for block in _as_blocks(frames, track.rate, stream.cctx.layout):
                if (samples := samples + len(block)) > 3600 * MAX_HOURS * track.rate:
                    refuse_long_recording(samples / track.rate)
                yield block

    def _after_damage(self, stream: Any) -> Iterator[tuple[float, Any]]:
        """Each frame of a stream without timestamps, with the seconds lost just before it."""
        for lost_bytes, _, frame in self._with_lost_bytes(stream):
            yield lost_bytes and lost_bytes * self._seconds_a_lost_byte, frame

    def _with_lost_bytes(self, stream: Any) -> Iterator[tuple[int, int, Any]]:
        end = None
        for packet, frame in _decoded(stream):
            lost = max(0, packet.pos - end) if end and packet.pos else 0
            if lost:
                with self._file() as file:
                    file.seek(end or 0)
                    lost = 0 if _TAG.search(file.read(min(lost, _LONGEST_FRAME_BYTES))) else lost
            end = packet.pos and packet.pos + packet.size
            yield lost, packet.size, frame

    @cached_property
    def _seconds_a_lost_byte(self) -> float:
        """From an MP3's recorded length if that is plausible, or else from the bit rate."""
        lost_bytes, good_bytes, seconds = 0, 0, 0.0
        with self.opened() as container:
            for lost, size, frame in self._with_lost_bytes(container.streams.audio[0]):
                lost_bytes, good_bytes = lost_bytes + lost, good_bytes + size
                seconds += frame.samples / frame.rate
            usual, by_header = seconds / good_bytes, (self.seconds - seconds) / lost_bytes
            if self.format == "aac":  # whose positions leave out most of what was skipped
                return float(usual * (container.size - good_bytes) / lost_bytes)
        return by_header if self.format == "mp3" and usual / 2 < by_header < 2 * usual else usual


def refuse_long_recording(seconds: float) -> None:
    if seconds > 3600 * MAX_HOURS:
        raise InputError(f"lasts over the limit of {MAX_HOURS} hours; cut it into parts")


def is_audio(path: Path) -> bool:
    try:
        return bool(Media(path).tracks)
    except InputError:
        return False


def _packets(stream: Any) -> Iterator[Any]:
    """A demuxer gives up in a long damaged stretch, but goes on from there when asked again."""
    import av

    for _ in range(MOST_RETRIES):
        with suppress(av.InvalidDataError):
            yield from stream.container.demux(stream)
            return
    yield from stream.container.demux(stream)


def _decoded(stream: Any) -> Iterator[tuple[Any, Any]]:
    """Packets with their frames. Damaged ones are passed over, as players do."""
    import av

    for packet in _packets(stream):
        try:
            frames = packet.decode()
        except av.FFmpegError:
            continue
        yield from ((packet, frame) for frame in frames)


def _after_gaps(stream: Any) -> Iterator[tuple[float, Any]]:
    """Each frame, with the seconds that its timestamp leaves empty before it."""
    reached = (stream.container.start_time or 0) / 1e6
    for _, frame in _decoded(stream):
        gap = 0.0 if frame.time is None else frame.time - reached
        if -RESTART_SECONDS < gap < -JITTER_SECONDS:
            continue  # its time is taken
        gap = gap if abs(gap) > JITTER_SECONDS else 0.0
        reached += gap + frame.samples / frame.rate
        refuse_long_recording(gap)
        yield max(0.0, gap), frame


def _as_blocks(frames: Iterator[tuple[float, Any]], rate: int, layout: Any) -> Iterator[np.ndarray]:
    import av

    def converted(frame: Any) -> Iterator[np.ndarray]:
        blocks = converter.resample(frame) if converter else ()
        return (block.to_ndarray().reshape(-1, layout.nb_channels) for block in blocks)

    converter, form, missing = None, None, 0.0
    for gap, frame in frames:
        # A converter takes one form only, and a tape's or a broadcast's may change midway.
        own = frame.rate, frame.layout.nb_channels, frame.format.name
        if gap or own != form:
            yield from converted(None)
            converter, form = av.AudioResampler("flt", layout, rate, BLOCK_SAMPLES), own
        missing += gap * rate
        while missing >= 1:
            silence = np.zeros((min(int(missing), BLOCK_SAMPLES), layout.nb_channels), np.float32)
            missing -= len(silence)
            yield silence
        frame.pts = None
        yield from converted(frame)
    yield from converted(None)


def _seek(stream: Any, seconds: float) -> None:
    """To that time or before it. FFmpeg cannot seek to the last frames of a FLAC file."""
    import av

    for earlier in (seconds, max(0, seconds - 5)):
        with suppress(av.FFmpegError):
            stream.container.seek(int(earlier / stream.time_base), stream=stream)
            return
    stream.container.seek(0, stream=stream)


def read_at(container: Any, first: int, last: int) -> np.ndarray:
    """Those samples of mono audio that `seeks_exactly`. Fewer where the file ends early."""
    stream = container.streams.audio[0]
    rate, layout = stream.cctx.rate, stream.cctx.layout
    _seek(stream, first / rate)
    start = first

    def until_last() -> Iterator[tuple[float, Any]]:
        nonlocal start
        reached = first
        for _, frame in _decoded(stream):
            at = reached if frame.time is None else round(frame.time * rate)
            start = min(start, at)
            yield max(0, at - reached) / rate, frame
            if (reached := at + frame.samples) >= last:
                return

    blocks = [np.zeros((0, 1), np.float32), *_as_blocks(until_last(), rate, layout)]
    return np.concatenate(blocks)[first - start : last - start, 0]
