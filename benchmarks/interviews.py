"""What the parts of `transcribe` cost and gain, on the held-out Dutch conversation."""

import argparse
import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import espnet_geo
from benchmarks import fillets
from benchmarks.measure import run_command, seconds_taken, sharing_a_core
from benchmarks.whisper_bundle import two_pass_bundle
from espnet_geo.audio import vad
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.normalisers import LETTERS, NORMALISERS
from espnet_geo.reports.table import Cell, ResultTable
from espnet_geo.scoring.word_errors import WordErrors
from espnet_geo.transcription import transcriber
from espnet_geo.transcription.interview import Interview

Clips = Sequence[fillets.Clip]
normalise = NORMALISERS[LETTERS]


def transcribed(audio: Path, recognizer: Recognizer, **options: Any) -> Interview:
    with tempfile.TemporaryDirectory() as folder:
        return espnet_geo.transcribe(audio, recognizer, folder, **options).interviews[0]


@contextmanager
def no_guards(recognizer: Recognizer) -> Iterator[None]:
    backbone = recognizer.bundle.backbone
    with (
        patch.object(backbone, "vocabulary", backbone.vocabulary._replace(may_loop=False)),
        patch.object(vad, "has_speech", lambda *_: True),
        patch.object(transcriber, "LEAST_SKIPPED_SECONDS", math.inf),
    ):
        yield


def guards(args: argparse.Namespace, clips: Clips, clean: Path) -> None:
    """No language is given."""
    ref, rows = normalise(" ".join(clip.text for clip in clips)), list[list[Cell]]()
    tape = fillets.write_poor_tape(clean, clean.with_name("tape.wav"))
    for model, audio in product(args.models, (clean, tape)):
        recognizer = espnet_geo.load(model, dtype=args.dtype)
        guarded = transcribed(audio, recognizer)
        with no_guards(recognizer):
            bare = transcribed(audio, recognizer)
        wers = (WordErrors.between(ref, normalise(own.text)).wer for own in (bare, guarded))
        rows.append([model, audio.stem, guarded.language, *wers])
    print(ResultTable(["Model", "Sound", "Language", "WER, no guards", "WER"], rows).markdown())


def cost(args: argparse.Namespace, _: Clips, audio: Path) -> None:
    """Of speakers and word times. Without words no speech can be retried, so neither side does."""
    recognizer, decode = (
        espnet_geo.load(args.models[0], dtype=args.dtype, language="nl"),
        Recognizer.decode,
    )
    times: dict[bool, list[float]] = {True: [], False: []}
    for is_full in (True, False) * args.repeats:
        with ExitStack() as patches:
            patches.enter_context(no_guards(recognizer))
            if not is_full:
                patches.enter_context(
                    patch.object(Recognizer, "decode", lambda *a, timed: decode(*a))
                )
            speakers = None if is_full else 1
            times[is_full].append(
                seconds_taken(partial(transcribed, audio, recognizer, num_speakers=speakers))
            )
    full, bare = map(median, times.values())
    print(f"{bare:.1f} s without, and {full:.1f} s with: {full / bare - 1:.0%} more")


def _repeated(clips: Clips, times: int, work: Path) -> Path:
    fillets.write_conversation(audio := work / f"{times}.wav", [*clips] * times)
    return audio


def two_passes(args: argparse.Namespace, clips: Clips, audio: Path) -> None:
    """Beside the bare backbone, for one speaker."""
    for model in args.models:
        bundles = two_pass_bundle(model), espnet_geo.load(model, language="nl").bundle
        sides = [Recognizer(bundle.to("cpu", args.dtype)) for bundle in bundles]
        fillets.write_conversation(audio, clips[:1])
        transcribed(audio, sides[0])  # for the imports
        for minutes in args.minutes:
            own = fillets.first_minutes([*clips] * math.ceil(minutes / 5), minutes)
            seconds = fillets.write_conversation(audio, own)[-1].end
            jobs = [partial(transcribed, audio, side, num_speakers=1) for side in sides]
            both, bare = sharing_a_core(jobs)
            more = f"{bare:.1f} s bare, and {both / bare - 1:.0%} more"
            print(f"{model}, {seconds:.0f} s: {more}", flush=True)


def _flags(args: argparse.Namespace, output_dir: Path) -> list[object]:
    return ["--model", args.models[0], "--dtype", args.dtype, "--output_dir", output_dir]


def memory(args: argparse.Namespace, clips: Clips, audio: Path) -> None:
    for times in (1, 18):
        flags = _flags(args, audio.parent / f"out{times}")
        own = run_command("transcribe", _repeated(clips, times, audio.parent), *flags)
        print(f"{10 * times} minutes: {own.seconds:.0f} s, {own.peak_gb:.2f} GB")


def locate(args: argparse.Namespace, clips: Clips, audio: Path) -> None:
    """Both commands on an hour, with a bundle that has a head."""
    hour = _repeated(clips, 6, audio.parent)
    for command in ("locate", "transcribe"):
        flags = _flags(args, audio.parent / command)
        print(f"{command}: {run_command(command, hour, *flags).seconds:.1f} s", flush=True)


def main() -> None:
    jobs = {job.__name__: job for job in (guards, cost, two_passes, memory, locate)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("manifest", type=Path, help="of the Fish Fillets speech")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--minutes", type=float, nargs="+", default=[5], help="for two_passes")
    args = parser.parse_args()
    _, clips = fillets.read_levels(args.manifest)
    with tempfile.TemporaryDirectory() as work:
        fillets.write_conversation(audio := Path(work, "clean.wav"), clips)
        jobs[args.job](args, clips, audio)


if __name__ == "__main__":
    main()
