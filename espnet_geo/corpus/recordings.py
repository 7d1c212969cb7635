"""A corpus's audio and features: checked against its times, and brought to 16 kHz mono once."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import soundfile

from espnet_geo.audio import reading
from espnet_geo.audio.opener import Media, Pipe, Source
from espnet_geo.audio.waveform import SAMPLE_RATE
from espnet_geo.corpus.findings import Findings
from espnet_geo.corpus.speech import FEATURES_PER_SECOND, load_features
from espnet_geo.errors import InputError, refused_as
from espnet_geo.files import replacing, require_space, short_digest
from espnet_geo.formats.utterance import Utterance
from espnet_geo.grouping import group_by
from espnet_geo.parallel import attempt_all

# In wav.scp, a name with a space or a shell character could be taken for something else.
_PLAIN_PATH = re.compile(r"[\w/.+@-]+\.(wav|flac)", re.IGNORECASE)


class Conversion(NamedTuple):
    source: Source
    channel: int | None
    target: Path

    def run(self) -> float:
        """Write the target, unless an earlier run has, and return its duration."""
        if isinstance(self.source, Pipe) or not self.target.exists():
            with replacing(self.target) as scratch:
                reading.convert(self.source, scratch, channel=self.channel)
        return reading.duration_of(self.target)


def _fit(turn: Utterance, duration: float, allow_empty: bool = False) -> float:
    if not 0 <= turn.start <= (turn.start if turn.end is None else turn.end):
        raise InputError(f"runs from {turn.start:g} to {turn.end} s; fix the times")
    end = reading.clip_end(turn.start, turn.end, duration)
    if turn.text or not turn.place:  # of untranscribed speech, only excerpts are heard
        reading.refuse_too_long(end - turn.start)
    if end - turn.start < 0.0001 and not allow_empty:
        raise InputError(f"starts and ends at {end:g} s; fix the times or remove it")
    return end


def _by_recording(turns: Sequence[Utterance]) -> list[list[Utterance]]:
    return list(group_by((t for t in turns if t.audio), lambda turn: turn.recording).values())


def check_recordings(
    turns: Sequence[Utterance], findings: Findings, allow_empty: bool = False
) -> None:
    """Find what the files' headers show, before hours are spent. Pipes are not run twice."""
    for group in _by_recording(turns):
        if isinstance(audio := group[0].audio, Path):
            with findings.on(*group):
                latest = max(max(turn.start, turn.end or 0) for turn in group)
                duration = reading.duration_of(audio, latest, group[0].channel)
                # The times of a faulty turn may never have been read.
                for turn in (t for t in group if t.end is not None or not findings.is_faulty(t)):
                    with findings.on(turn):
                        _fit(turn, duration, allow_empty)


def _target(first: Utterance, folder: Path) -> Path:
    """Named after the source's size and date too, so that only a changed file is converted anew."""
    stat = first.audio.stat() if isinstance(first.audio, Path) else None
    state = (str(first.audio), first.channel, stat and (stat.st_size, stat.st_mtime_ns))
    digest = short_digest(repr(state).encode(), 10)
    return folder.absolute() / f"{re.sub(r'[^\w.-]', '_', first.recording)[:50]}.{digest}.wav"


def _is_plain(media: Media) -> bool:
    """Whether it is 16 kHz mono of 16 bits, which Kaldi and ESPnet read as we do."""
    [track, *_], path = media.tracks, str(media.source)
    has_form = media.channels == 1 and track.rate == SAMPLE_RATE and track.is_16_bit
    if not (has_form and media.format in ("wav", "flac") and _PLAIN_PATH.fullmatch(path)):
        return False
    # They would take an unfinished header at its word.
    with refused_as(f"cannot read {path} as audio"):
        return bool(soundfile.info(path).frames == round(media.seconds * SAMPLE_RATE))


def convert_recordings(
    turns: Sequence[Utterance], folder: Path, nj: int, findings: Findings
) -> None:
    """Point the turns at 16 kHz mono audio, in `folder` where need be, and settle their ends."""
    conversions: dict[Conversion, list[Utterance]] = {}
    size, seconds = 0, 0.0
    for group in _by_recording(turns):
        audio, channel = group[0].audio, group[0].channel
        assert audio
        conversion = Conversion(audio, channel, _target(group[0], folder))
        if isinstance(audio, Path):
            with findings.on(*group):
                if _is_plain(media := Media(audio)):
                    _settle(group, audio, media.seconds, findings)
                    continue
                if not conversion.target.exists():
                    size, seconds = size + audio.stat().st_size, seconds + media.seconds
        if not all(map(findings.is_faulty, group)):
            conversions.setdefault(conversion, []).extend(group)
    require_space(folder, 2 * SAMPLE_RATE * seconds, "the recordings")
    for conversion, result in attempt_all(Conversion.run, list(conversions), nj, "audio", size):
        if isinstance(result, InputError):
            findings.fault(conversions[conversion], result)
        else:
            _settle(conversions[conversion], conversion.target, result, findings)


def _settle(turns: list[Utterance], audio: Path, duration: float, findings: Findings) -> None:
    for turn in turns:
        with findings.on(turn):
            turn.audio, turn.channel, turn.end = audio, None, _fit(turn, duration)


def check_features(turns: Sequence[Utterance], findings: Findings) -> None:
    """Every matrix must be readable and of one width. Without audio, it gives the duration."""
    widths: list[tuple[Utterance, int]] = []
    for turn in (turn for turn in turns if turn.features):
        with findings.on(turn):
            frames, width = load_features(turn.features).shape
            widths.append((turn, width))
            if turn.audio is None:
                turn.end = frames / FEATURES_PER_SECOND if turn.end is None else turn.end
                _fit(turn, turn.end)
    for usual, _ in Counter(width for _, width in widths).most_common(1):
        for turn, width in widths:
            if width != usual:
                findings.fault([turn], f"has {width} features a frame, and most others {usual}")
