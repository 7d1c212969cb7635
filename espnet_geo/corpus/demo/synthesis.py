"""Speaks the demo corpus with espeak-ng."""

import io
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched, cycle
from pathlib import Path

import numpy as np
import soundfile

from espnet_geo.audio.waveform import SAMPLE_RATE, resampled
from espnet_geo.corpus.demo.dialects import HELD_OUT_REGIONS, TRAINED_REGIONS, draw_place, pronounce
from espnet_geo.corpus.demo.lexicon import LEXICON
from espnet_geo.errors import InputError
from espnet_geo.files import replacing
from espnet_geo.formats.utterance import NO_REGION, Utterance
from espnet_geo.geo.places import Place

VOICES = ("m1", "m3", "m4", "f2", "f3", "f4")
PITCHES = (35, 65)
WORDS_PER_MINUTE = (175, 215)
WORDS_PER_PHRASE = 12
NOISE_LEVEL = 0.002
STANDARD_SECONDS = (1.5, 2.0, 2.5, 3.0, 4.0, 7.0)

_WORDS = list(LEXICON)


@dataclass
class DemoSize:
    standard_recordings: int = 0
    trained_region_recordings: int = 60
    held_out_region_recordings: int = 30
    segments_per_recording: int = 6
    segment_seconds: float = 10.0


@dataclass(frozen=True)
class SyntheticSpeaker:
    """One speaker, to be spoken. Without a place the speech is standard."""

    id: str
    seed: int
    segment_seconds: tuple[float, ...]
    place: Place | None = None
    region: str = NO_REGION
    place_name: str = ""
    switches: bool = False  # to or from the standard language, once in each segment


def plan_standard(count: int, seed: int, prefix: str = "std") -> list[SyntheticSpeaker]:
    rng = np.random.default_rng([seed, 0 if prefix == "std" else 2])
    names = (f"{prefix}{number:04d}" for number in range(count))
    return [SyntheticSpeaker(name, int(rng.integers(2**63)), STANDARD_SECONDS) for name in names]


def plan_dialects(size: DemoSize, seed: int) -> Iterator[SyntheticSpeaker]:
    rng = np.random.default_rng([seed, 1])
    seconds = (size.segment_seconds,) * size.segments_per_recording
    for index, (region, towns) in enumerate((TRAINED_REGIONS | HELD_OUT_REGIONS).items(), 1):
        trained = region in TRAINED_REGIONS
        count = size.trained_region_recordings if trained else size.held_out_region_recordings
        for number in range(count):
            name, (town, place) = f"r{index}p{number:04d}", draw_place(towns, rng)
            seed = int(rng.integers(2**63))
            yield SyntheticSpeaker(name, seed, seconds, place, region, f"{town} {number + 1}")


def plan_switching(size: DemoSize, count: int, seed: int) -> Iterator[SyntheticSpeaker]:
    rng = np.random.default_rng([seed, 3])
    seconds = (size.segment_seconds,) * size.segments_per_recording
    for number, towns in zip(range(count), cycle(TRAINED_REGIONS.values())):
        _, place = draw_place(towns, rng)
        name, seed = f"mix{number:04d}", int(rng.integers(2**63))
        yield SyntheticSpeaker(name, seed, seconds, place, switches=True)


def require_espeak() -> None:
    if not shutil.which("espeak-ng"):
        raise InputError("synthetic speech needs espeak-ng; run: sudo apt-get install espeak-ng")


def speak(recording: SyntheticSpeaker, folder: Path) -> list[Utterance]:
    """Write the recording into `folder`. The voice is drawn without regard to the place."""
    rng = np.random.default_rng(recording.seed)
    voice = str(rng.choice(VOICES))
    path = folder / f"{recording.id}.wav"
    utterances, pieces, start = [], [], 0.0
    for number, seconds in enumerate(recording.segment_seconds):
        text, samples = _fill_segment(seconds, voice, recording, rng)
        pieces.append(samples)
        key, end = f"{recording.id}-{number:03d}", start + seconds
        utterance = Utterance(key, recording.id, path, start, end, text, speaker=recording.id)
        utterance.place, utterance.place_name = recording.place, recording.place_name
        utterance.region = recording.region
        utterances.append(utterance)
        start += seconds
    samples = np.concatenate(pieces)
    noise = NOISE_LEVEL * rng.standard_normal(len(samples), dtype=np.float32)
    soundfile.write(wav := io.BytesIO(), samples + noise, SAMPLE_RATE, format="WAV")
    with replacing(path) as scratch:
        scratch.write_bytes(wav.getvalue())
    return utterances


def _fill_segment(
    seconds: float, voice: str, recording: SyntheticSpeaker, rng: np.random.Generator
) -> tuple[str, np.ndarray]:
    """Random words that fit in `seconds`, padded to exactly that."""
    pitch, speed = int(rng.integers(*PITCHES)), int(rng.integers(*WORDS_PER_MINUTE))
    count = max(1, int(seconds * speed / 60))
    words = [_WORDS[index] for index in rng.integers(len(_WORDS), size=count)]
    places = [recording.place] * count
    if recording.switches:
        varieties = [recording.place, None][:: rng.choice([1, -1])]
        switch = rng.uniform(0.25, 0.75) * count
        places = [varieties[int(index >= switch)] for index in range(count)]
    sounds = [
        pronounce(LEXICON[word], place, rng) if place else LEXICON[word]
        for word, place in zip(words, places, strict=True)
    ]
    room = round(seconds * SAMPLE_RATE)
    while True:
        samples = _espeak([sound.phonemes() for sound in sounds[:count]], voice, pitch, speed)
        if len(samples) <= room:
            lead = int(rng.integers(room - len(samples) + 1))
            return " ".join(words[:count]), np.pad(samples, (lead, room - len(samples) - lead))
        if not (count := count * room // len(samples)):
            raise InputError(f"no word fits in {seconds} s; raise demo.segment_seconds")


def espeak_input(phonemes: list[str]) -> str:
    # espeak-ng cuts long clauses by itself, and would then spell out the rest of a [[ ]].
    return ", ".join(f"[[{' '.join(words)}]]" for words in batched(phonemes, WORDS_PER_PHRASE))


def _espeak(phonemes: list[str], voice: str, pitch: int, speed: int) -> np.ndarray:
    text = espeak_input(phonemes)
    options = ["-v", f"nl+{voice}", "-p", str(pitch), "-s", str(speed), "-a", "70", "-z"]
    wav = subprocess.run(["espeak-ng", *options, "--stdout", text], capture_output=True, check=True)
    samples, rate = soundfile.read(io.BytesIO(wav.stdout), dtype="float32")
    return resampled(samples, rate, SAMPLE_RATE)
