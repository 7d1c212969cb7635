"""Transcribes a recording with word times, by us or by faster-whisper, in a process of its own.

Prints the seconds that took once the model was loaded, and the text.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable

import soundfile


def ours(args: argparse.Namespace) -> Callable[[], str]:
    import espnet_geo

    choices = {"language": args.language, "beam_size": args.beam_size}
    recognizer = espnet_geo.load(args.model, args.device, args.precision, **choices)

    def transcribe() -> str:
        with tempfile.TemporaryDirectory() as folder:
            batch = espnet_geo.transcribe(args.audio, recognizer, folder, num_speakers=1)
        return batch.interviews[0].text

    return transcribe


def faster_whisper(args: argparse.Namespace) -> Callable[[], str]:
    # It needs neither, but would import both if it found them, which would count as its memory.
    sys.modules |= dict.fromkeys(("torch", "transformers"))  # type: ignore[arg-type]
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    model = WhisperModel(
        args.model, args.device, compute_type=args.precision, cpu_threads=args.threads
    )
    options = {name: getattr(args, name) for name in ("language", "beam_size", "batch_size")}

    def transcribe() -> str:
        pipeline = BatchedInferencePipeline(model)
        samples = soundfile.read(args.audio, dtype="float32")[0]  # its own reader needs an old PyAV
        segments, _ = pipeline.transcribe(samples, word_timestamps=True, **options)
        return " ".join(segment.text for segment in segments)

    return transcribe


def main() -> None:
    parser, sides = argparse.ArgumentParser(), {"ours": ours, "faster-whisper": faster_whisper}
    parser.add_argument("side", choices=sides)
    for name in ("model", "audio", "precision", "device", "language"):
        parser.add_argument(f"--{name}", required=True)
    for name in ("beam_size", "batch_size", "threads", "runs"):
        parser.add_argument(f"--{name}", type=int, default=1)
    args = parser.parse_args()
    transcribe = sides[args.side](args)
    for _ in range(args.runs):
        started = time.perf_counter()
        text = transcribe()
    print(time.perf_counter() - started, *text.split())


if __name__ == "__main__":
    main()
