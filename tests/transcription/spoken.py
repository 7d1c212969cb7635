"""Synthetic English whose words' times are known, as each is spoken on its own."""

import subprocess
from functools import cache
from io import BytesIO

import numpy as np
import soundfile
import soxr

SENTENCES = (
    "My father worked on a farm near the river.",
    "Every morning we walked to the school in the village.",
    "The winters were very cold and there was a lot of snow.",
    "On Sunday my mother went to the market to buy bread and butter.",
    "Nobody had a car in those days, so we took the train.",
    "My sister still lives in the old house by the church.",
    "After the war many people moved to the city to find work.",
    "We had two horses, three cows and a small black dog.",
)
ENGLISH = " ".join(SENTENCES).split()


@cache
def say(text, voice="en-us"):
    command = ["espeak-ng", "-v", voice, "-s", "150", "--stdout", text]
    samples, rate = soundfile.read(BytesIO(subprocess.check_output(command)), dtype="float32")
    first, last = np.flatnonzero(abs(samples) > 0.01)[[0, -1]]
    return soxr.resample(samples[first:last], rate, 16000)


def spoken_words(texts, pause=0.8, voices=("en-us",)):
    """The samples, and when each text is said. The voices take turns."""
    parts, spans, gap = [], [], np.zeros(round(pause * 16000), "f")
    for number, text in enumerate(texts):
        start = sum(map(len, parts)) + len(gap)
        parts += [gap, say(text, voices[number % len(voices)])]
        spans.append((start / 16000, (start + len(parts[-1])) / 16000))
    samples = np.concatenate([*parts, gap])
    return samples + np.random.default_rng(0).normal(0, 1e-4, len(samples)).astype("f"), spans
