"""Audio that FFmpeg decodes: MP3, and what libsndfile does not read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from espnet_geo.errors import InputError

SUFFIXES = (".m4a", ".aac", ".wma", ".amr", ".mp4", ".mov", ".mpg", ".avi", ".mkv", ".webm")
# Other formats, such as playlists, can make FFmpeg open further files or addresses.
_FORMATS = "mp3,mov,aac,asf,amr,mpeg,avi,matroska"


@contextmanager
def opened(source: Path | IO[bytes], kind: str | None = None) -> Iterator[Any]:
    """The first audio track."""
    import av  # slow to import

    try:
        with (
            source.open("rb") if isinstance(source, Path) else source as file,
            av.open(file, "r", kind, {"format_whitelist": _FORMATS}) as container,
        ):
            if not container.streams.audio:
                raise InputError(f"{source} has no sound track")
            yield container.streams.audio[0]
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"cannot read {source} as audio: {error.strerror}") from error


def seconds_of(track: Any) -> float:
    return float(track.container.duration or 0) / 1e6


def blocks(track: Any, rate: int, size: int) -> Iterator[np.ndarray]:
    """Each is (samples, channels)."""
    import av

    gather = av.AudioResampler("fltp", rate=rate, frame_size=size)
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
