"""Our Whisper path beside transformers and faster-whisper, on the Fish Fillets NG's Dutch speech.

First ready-cut stretches of under 30 s, then one long recording. It needs faster-whisper.
"""

import argparse
import csv
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import espnet_geo
from benchmarks.long_recording import wer
from espnet_geo.audio.reading import as_samples
from espnet_geo.audio.waveform import SAMPLE_RATE
from espnet_geo.hub import model_folder
from espnet_geo.reports.table import Cell, ResultTable

PRECISIONS = ("float32", "bfloat16", "int8")
Way = Callable[[], list[str]]


def stretches(manifest: Path, minutes: float) -> Iterator[tuple[str, np.ndarray]]:
    """Clips in a row, 0.4 s apart."""
    texts, pieces, total = list[str](), list[np.ndarray](), 0
    with manifest.open(encoding="utf-8") as file:
        for clip in csv.DictReader(file, delimiter="\t"):
            samples, rate = soundfile.read(manifest.parent / clip["audio"], dtype="float32")
            samples = np.pad(as_samples(samples, rate, SAMPLE_RATE), SAMPLE_RATE // 5)
            if sum(map(len, pieces)) + len(samples) > 30 * SAMPLE_RATE:
                yield " ".join(texts), np.concatenate(pieces)
                if (total := total + sum(map(len, pieces))) > 60 * minutes * SAMPLE_RATE:
                    return
                texts, pieces = [], []
            texts.append(clip["text"])
            pieces.append(samples)


def with_transformers(folder: Path, speech: list[np.ndarray], beam: int) -> Way:
    processor: Any = WhisperProcessor.from_pretrained(folder)
    model: Any = WhisperForConditionalGeneration.from_pretrained(folder)

    def decode() -> list[str]:
        features = processor(speech, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        ids = model.generate(features, language="nl", task="transcribe", num_beams=beam)
        return list(processor.batch_decode(ids, skip_special_tokens=True))

    return decode


def with_faster_whisper(
    folder: Path, precision: str, speech: list[np.ndarray], **options: Any
) -> Way:
    from faster_whisper import WhisperModel

    model = WhisperModel(
        str(folder), "cpu", compute_type=precision, cpu_threads=torch.get_num_threads()
    )
    return lambda: [
        s.text for x in speech for s in model.transcribe(x, language="nl", **options)[0]
    ]


def ready_cut(bundle: Path, precision: str, speech: list[np.ndarray], beam: int) -> Way:
    recognizer = espnet_geo.load(bundle, dtype=precision, beam_size=beam)
    return lambda: [result.text for result in recognizer.transcribe_all(speech, SAMPLE_RATE)]


def whole(bundle: Path, precision: str, audio: Path) -> Way:
    recognizer, folder = espnet_geo.load(bundle, dtype=precision), audio.with_name(precision)
    return lambda: [espnet_geo.transcribe(audio, recognizer, folder).interviews[0].text]


def show(title: str, utterances: list[str], ways: dict[str, Callable[[], Way]]) -> None:
    rows: list[list[Cell]] = []
    for name, load in ways.items():
        way, started = load(), time.perf_counter()
        heard = way()
        rows.append([name, time.perf_counter() - started, wer(utterances, heard)])
    print(f"{title}\n\n{ResultTable(['System', 'Seconds', 'WER'], rows).markdown()}", flush=True)


def run(args: argparse.Namespace, work: Path) -> None:
    from ctranslate2.converters import TransformersConverter

    source, bundle, converted = model_folder(args.model), work / "bundle", work / "converted"
    espnet_geo.load(source, language="nl").bundle.save(bundle)
    TransformersConverter(str(source), copy_files=["tokenizer.json"]).convert(converted)
    texts, speech = map(list, zip(*stretches(args.manifest, args.minutes), strict=True))
    few, faster = speech[: args.stretches], partial(with_faster_whisper, converted)
    for beam in args.beams:
        alike = {"beam_size": beam, "temperature": 0, "without_timestamps": True}
        ways: dict[str, Callable[[], Way]] = {
            "transformers, one batch": partial(with_transformers, source, few, beam),
            **{f"faster-whisper, {p}": partial(faster, p, few, **alike) for p in PRECISIONS[::2]},
            **{f"Ours, {p}": partial(ready_cut, bundle, p, few, beam) for p in PRECISIONS},
        }
        show(f"{len(few)} stretches, beam {beam}", texts[: len(few)], ways)
    soundfile.write(audio := work / "long.wav", joined := np.concatenate(speech), SAMPLE_RATE)
    usual = {"beam_size": 1, "vad_filter": True}
    ways = {f"faster-whisper, {p}": partial(faster, p, [joined], **usual) for p in PRECISIONS[::2]}
    ways |= {f"Ours, {p}": partial(whole, bundle, p, audio) for p in PRECISIONS}
    words = len(" ".join(texts).split())
    show(f"One recording of {len(joined) / SAMPLE_RATE:.0f} s and {words} words", texts, ways)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--stretches", type=int, default=8)
    parser.add_argument("--beams", type=int, nargs="*", default=[1, 5])
    with tempfile.TemporaryDirectory() as work:
        run(parser.parse_args(), Path(work))


if __name__ == "__main__":
    main()
