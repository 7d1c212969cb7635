"""Several channels as one, without losing the speech in any of them."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations

import numpy as np

from espnet_geo.audio import vad
from espnet_geo.audio.level import FRAME_SECONDS, frame_powers, level_of
from espnet_geo.audio.waveform import Waveform
from espnet_geo.errors import InputError

# Correlations of two channels' loudness: over the recording, and while both hold speech.
ALIKE, SAME_TALK = 0.9, 0.4
TALK_FRAMES = 128
# From the quiet frames to the loud ones. A channel with much less than the best is noisy.
CLEAN_RANGE_DB, NOISIER_DB = 30.0, 10.0
SURE_SPEECH, LEAST_SPEECH_SECONDS = 0.8, 0.5
# The share of their power that two channels would cancel: over the recording, and in one stretch,
# as a spliced tape can turn over midway.
INVERTED, TURNED_OVER, POLARITY_SECONDS = 0.3, 0.85, 0.25


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    one, other = one - one.mean(dtype=np.float64), other - other.mean(dtype=np.float64)
    norms = np.sqrt((one @ one) * (other @ other))
    return float(one @ other / norms) if norms else 0.0


class _Channel:
    def __init__(self, number: int, track: int, waveform: Waveform) -> None:
        self.number, self.track, self.waveform = number, track, waveform
        self.powers = frame_powers(waveform)
        self.level = level_of(self.powers)

    @cached_property
    def range_db(self) -> float:
        floor = np.percentile(self.powers[self.powers > 0], 10)
        return min(CLEAN_RANGE_DB, float(10 * np.log10(self.level / floor)))

    @cached_property
    def speech(self) -> np.ndarray:
        """Whether each frame is speech."""
        return np.resize(vad.speech_at_any_level(self.waveform), len(self.powers)) > SURE_SPEECH

    def is_like(self, other: "_Channel") -> bool:
        return _correlation(np.sqrt(self.powers), np.sqrt(other.powers)) > ALIKE


def _has_speech(frames: np.ndarray) -> bool:
    return bool(frames.sum() * FRAME_SECONDS >= LEAST_SPEECH_SECONDS)


def _refuse_other_talk(one: _Channel, other: _Channel) -> None:
    """Two microphones hear one talk. Two tracks of a tape may hold two, which no mix can keep."""
    differing = spoken = 0
    for start in range(0, len(one.powers), TALK_FRAMES):
        own = slice(start, start + TALK_FRAMES)
        both = one.speech[own] & other.speech[own]
        spoken += min(one.speech[own].sum(), other.speech[own].sum())
        if both.sum() > TALK_FRAMES / 4:
            loudness = (np.log(c.powers[own][both] + 1e-6 * c.level) for c in (one, other))
            differing += both.sum() * (_correlation(*loudness) < SAME_TALK)
    if differing > spoken / 2:
        names = (f"channel {c.number}" for c in (one, other))
        if one.track != other.track:
            names = (f"channel {c.number} (sound track {c.track + 1})" for c in (one, other))
        raise InputError(
            f"{' and '.join(names)} hold different speech at the same time; choose with --channel"
        )


def _gains(channels: Sequence[_Channel]) -> dict[_Channel, float]:
    """The channels to mix, each with its gain."""
    if len(sounding := [channel for channel in channels if channel.level]) < 2:
        return dict.fromkeys(sounding or channels[:1], 1.0)
    is_one_sound = all(map(sounding[0].is_like, sounding[1:]))
    voiced = sounding if is_one_sound else [c for c in sounding if _has_speech(c.speech)]
    if not voiced:
        return dict.fromkeys(sounding, 1.0)
    best, *others = sorted(voiced, key=lambda channel: -round(channel.range_db))
    kept = [best]
    for channel in others:
        if any(channel.track != own.track and channel.is_like(own) for own in kept):
            continue  # a copy in another codec, which may lag a little
        is_clean = channel.range_db > best.range_db - NOISIER_DB
        if is_clean or (not is_one_sound and _has_speech(channel.speech & ~best.speech)):
            kept.append(channel)
    if is_one_sound:
        return dict.fromkeys(kept, 1.0)
    for pair in combinations(voiced, 2):
        _refuse_other_talk(*pair)
    # Each may be a speaker's own microphone, set to any level.
    levels = {channel: level_of(channel.powers[channel.speech]) for channel in kept}
    return {channel: (max(levels.values()) / own) ** 0.5 for channel, own in levels.items()}


class Mix(Waveform):
    """The mean of the channels that carry the speech, all the same way up."""

    def __init__(self, waveforms: Sequence[Waveform], tracks: Sequence[int]) -> None:
        """`tracks` has the sound track of each channel. All have one rate and size."""
        self.rate, self.size = waveforms[0].rate, waveforms[0].size
        numbered = enumerate(zip(tracks, waveforms, strict=True), 1)
        gains = _gains([_Channel(number, *own) for number, own in numbered])
        self._waveforms = [channel.waveform for channel in gains]
        self._step = round(POLARITY_SECONDS * self.rate)
        weights = np.array(list(gains.values())) / len(gains)
        self._weights = (self._signs(weights) * weights).astype(np.float32)

    def _signs(self, weights: np.ndarray) -> np.ndarray:
        """(stretches, channels): each channel's sign against the mix of those before it."""
        stretches = zip(*(w.blocks(self._step) for w in self._waveforms), strict=True)
        covariances = [np.cov(np.stack(channels), bias=True) for channels in stretches]
        products = np.reshape(covariances, (-1, len(weights), len(weights)))
        products = products * np.outer(weights, weights)
        signs = np.zeros(products.shape[:2])
        for channel in range(len(weights)):
            shared = (signs * products[:, channel]).sum(axis=1)
            powers = np.einsum("si,sij,sj->s", signs, products, signs)
            powers = (powers + products[:, channel, channel]) / 2
            usual = -1 if shared.sum() < -INVERTED * powers.sum() else 1
            # Where a stretch does not tell, the sign before it holds.
            tells = np.abs(shared) > TURNED_OVER * powers
            last = np.maximum.accumulate(np.where(tells, np.arange(len(tells)), -1))
            signs[:, channel] = np.where(last < 0, usual, np.sign(shared[last]))
        return signs

    def read(self, first: int, last: int) -> np.ndarray:
        stretches = self._weights[first // self._step : -(-last // self._step)]
        weights = stretches.T.repeat(self._step, axis=1)[:, first % self._step :][:, : last - first]
        parts = (w.read(first, last) * own for w, own in zip(self._waveforms, weights, strict=True))
        return np.asarray(sum(parts))
