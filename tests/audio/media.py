"""Writes recordings in any container, with the faults that field recordings have."""

import subprocess
from fractions import Fraction
from functools import cache
from io import BytesIO

import av
import numpy as np
import soundfile
import soxr

RATE = 16000
_TEXTS = (
    "Vroeger gingen wij elke zondag naar de markt. Daar kocht mijn moeder boter en eieren. "
    "In de winter was het koud, en dan bleven we thuis. Mijn vader werkte op het land. "
    "Hij had twee paarden en een oude kar.",
    "Het dorp had toen nog geen school, dus liepen de kinderen ver. Ik weet nog goed hoe het rook "
    "bij de bakker! Niemand had een fiets of een auto, maar iedereen kende elkaar bij de voornaam.",
)


@cache
def talk(number=0, seconds=12):
    command = ["espeak-ng", "-v", ("nl", "nl+f3")[number], "--stdout", _TEXTS[number]]
    samples, rate = soundfile.read(BytesIO(subprocess.check_output(command)), dtype="float32")
    spoken = np.pad(soxr.resample(samples, rate, RATE), (RATE // 2, seconds * RATE))
    return 0.7 * spoken[: seconds * RATE] + hiss(1e-4, seconds, seed=number)


def hiss(level, seconds=12, seed=9):
    return np.random.default_rng(seed).normal(0, level, seconds * RATE).astype("f")


def encode(path, *tracks, codec="aac", form=None, rate=48000, start=0, gap=(0, 0), video=False):
    """A track is (samples,) or (samples, channels). `gap` is when its clock jumps, and how far."""
    with av.open(str(path), "w", format=form) as container:
        if video:
            film = container.add_stream("mpeg4" if form != "mpegts" else "mpeg2video", rate=25)
            film.cctx.width = film.cctx.height = 32
        columns = [np.reshape(track, (len(track), -1)) for track in tracks]
        layouts = [f"{track.shape[1]}c" for track in columns]
        streams = [container.add_stream(codec, rate=rate, layout=layout) for layout in layouts]
        packets = []
        for stream, track, layout in zip(streams, columns, layouts, strict=True):
            stream.cctx.bit_rate = 64000 * track.shape[1]
            samples = soxr.resample(track.astype("f"), RATE, rate)
            frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "flt", layout)
            frame.rate, frame.pts, frame.time_base = rate, 0, Fraction(1, rate)
            (coder := stream.cctx).open()
            pieces = av.AudioResampler(coder.format, layout, rate, coder.frame_size or 1024)
            frames = pieces.resample(frame) + pieces.resample(None)
            for packet in (p for piece in (*frames, None) for p in stream.encode(piece)):
                shift = start + gap[1] * (packet.pts * packet.time_base >= gap[0])
                packet.pts = packet.dts = packet.pts + int(shift / packet.time_base)
                packets.append(packet)
        if video:
            for number in range(25 * (len(tracks[0]) // RATE + start + gap[1])):
                picture = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), "u1"))
                picture.pts = number
                packets += film.encode(picture)
            packets += film.encode(None)
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def likeness(heard, said, at, lag=0.03):
    """The best correlation of `said` with what is heard within `lag` seconds of `at`."""
    from scipy.signal import correlate

    first, reach = round(at * RATE), round(lag * RATE)
    window = np.pad(heard, (reach, reach + len(said)))[first : first + len(said) + 2 * reach]
    peak = np.abs(correlate(window.astype(float), said, "valid")).max()
    return peak / (np.linalg.norm(window) * np.linalg.norm(said) + 1e-30)
