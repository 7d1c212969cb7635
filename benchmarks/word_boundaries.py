"""How near the word times come to espeak-ng's own, on new speech from the demo's test places."""

import argparse
import ctypes
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

import espnet_geo
from espnet_geo.audio.reading import as_samples
from espnet_geo.audio.waveform import SAMPLE_RATE
from espnet_geo.corpus.demo import synthesis as demo
from espnet_geo.corpus.demo.dialects import pronounce
from espnet_geo.corpus.demo.lexicon import LEXICON
from espnet_geo.formats import kaldi
from espnet_geo.geo.places import Place
from espnet_geo.scoring.alignment import align

# From espeak-ng's speak_lib.h.
WORD, PHONEME, SYNCHRONOUS, PHONEME_INPUT = 1, 7, 2, 0x101
RATE, VOLUME, PITCH = 1, 2, 3


class Event(ctypes.Structure):
    _fields_ = (
        *(
            (name, ctypes.c_int)
            for name in ("type", "id", "at", "length", "milliseconds", "sample")
        ),
        ("user", ctypes.c_void_p),
        ("name", ctypes.c_char * 8),
    )


class Synthesiser:
    def __init__(self) -> None:
        self._espeak = ctypes.CDLL("libespeak-ng.so.1")
        self._rate = self._espeak.espeak_Initialize(SYNCHRONOUS, 0, None, 1)
        arguments = (ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.POINTER(Event))
        self._callback = ctypes.CFUNCTYPE(ctypes.c_int, *arguments)(self._take)
        self._espeak.espeak_SetSynthCallback(self._callback)

    def _take(self, samples: Any, count: int, events: Any) -> int:
        self._samples += samples[:count] if count else []
        for event in events:
            if not event.type:
                return 0
            ends_word = event.type == WORD or (event.type == PHONEME and event.name[:1] == b"_")
            if ends_word and self._spans and len(self._spans[-1]) == 1:
                self._spans[-1].append(event.milliseconds / 1000)
            if event.type == WORD:  # which may also be a closing bracket, with no sound
                self._start = [event.milliseconds / 1000]
            elif event.type == PHONEME and not ends_word and self._start:
                self._spans.append([self._start.pop()])
        return 0

    def speak(
        self, words: list[str], place: Place, rng: np.random.Generator
    ) -> tuple[np.ndarray, list[list[float]]]:
        """The samples, and each word's start and end."""
        self._samples: list[int] = []
        self._spans: list[list[float]] = []
        self._espeak.espeak_SetVoiceByName(f"nl+{rng.choice(demo.VOICES)}".encode())
        for setting, span in (
            (RATE, demo.WORDS_PER_MINUTE),
            (PITCH, demo.PITCHES),
            (VOLUME, (70, 71)),
        ):
            self._espeak.espeak_SetParameter(setting, int(rng.integers(*span)), 0)
        text = demo.espeak_input([pronounce(LEXICON[w], place, rng).phonemes() for w in words])
        self._espeak.espeak_Synth(text.encode(), len(text) + 1, 0, 1, 0, PHONEME_INPUT, None, None)
        return as_samples(
            np.array(self._samples, "f") / 32768, self._rate, SAMPLE_RATE
        ), self._spans


def matched(utterances: list[str], heard: list[str]) -> Iterator[tuple[int, int]]:
    """The positions of the words that are correct or substituted."""
    steps = np.array(list(align([(utterances, heard)])[0]))
    paired = np.isin(steps, ["C", "S"])
    return zip(*(np.cumsum(steps != gap)[paired] - 1 for gap in "ID"), strict=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_dir", type=Path, help="after the demo")
    parser.add_argument("--set", default="test")
    args = parser.parse_args()
    places = sorted(
        {u.known_place for u in kaldi.read_directory(args.work_dir / "data/demo" / args.set)}
    )
    rng, espeak = np.random.default_rng(0), Synthesiser()
    texts = [list(map(str, rng.choice(list(LEXICON), 30))) for _ in places * 2]
    spoken = [espeak.speak(text, place, rng) for text, place in zip(texts, places * 2, strict=True)]
    padded = [np.pad(samples, SAMPLE_RATE // 5) for samples, _ in spoken]
    speech = [x + demo.NOISE_LEVEL * rng.standard_normal(len(x), np.float32) for x in padded]
    offsets, confidences, right = [], [], []
    for index, result in espnet_geo.load(args.work_dir / "exp/demo/model").decode(
        speech, timed=True
    ):
        utterances, spans = texts[index], spoken[index][1]
        assert len(spans) == len(utterances)
        for true, heard in matched(utterances, [word.text for word in result.words]):
            text, start, end, confidence = result.words[heard]
            offsets.append(np.array([start, end]) - 0.2 - spans[true])
            confidences.append(confidence)
            right.append(text == utterances[true])
    words, near = sum(map(len, texts)), np.abs(offsets) <= 0.1
    print(f"{words} words, of which {len(offsets)} have a counterpart in the hypothesis")
    print(f"Within 100 ms: {near.mean():.1%} of theirs, {near.sum() / words / 2:.1%} of all")
    print(f"Median offset of starts and ends: {np.median(offsets, axis=0).round(3)} s")
    print(
        f"Confidence tells right words from wrong: ROC area {roc_auc_score(right, confidences):.2f}"
    )


if __name__ == "__main__":
    main()
