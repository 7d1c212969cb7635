"""`transcribe` beside faster-whisper's batched pipeline, on the held-out Dutch conversation.

Both sides get the same model, beam, threads and audio, and give word times. Each run is a new
process. It needs `pip install faster-whisper`, and an idle machine.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.fillets import first_minutes, read_levels, write_conversation
from benchmarks.long_recording import wer
from benchmarks.measure import run_python
from espnet_geo.hub import model_folder
from espnet_geo.nn.device import device_for
from espnet_geo.reports.table import Cell, ResultTable

HEADER = ["Model", "System", "Seconds", "x the peer", "With start-up", "Peak GB", "WER"]


def convert_for_peer(model: str, folder: Path, precision: str) -> None:
    from ctranslate2.converters import TransformersConverter

    side_files = ["tokenizer.json", "preprocessor_config.json"]
    converter = TransformersConverter(str(model_folder(model)), copy_files=side_files)
    converter.convert(folder, quantization=precision, force=True)


def rows_of(
    args: argparse.Namespace, model: str, audio: Path, refs: list[str]
) -> Iterator[list[Cell]]:
    source, converted = model_folder(model), audio.with_name("converted")
    convert_for_peer(model, converted, args.peer[0].partition(":")[0])
    shared = {"audio": audio, "language": "nl", "beam_size": args.beam_size}
    # A GPU's first run builds kernels.
    shared |= {"device": device_for(args.ngpu), "runs": 1 + args.ngpu}
    shared |= {"threads": torch.get_num_threads()}
    fastest = None
    sides = {"faster-whisper": (converted, args.peer), "ours": (source, args.dtypes)}
    for side, (folder, settings) in sides.items():
        for setting in settings:
            precision, _, batch_size = setting.partition(":")
            own = shared | {"model": folder, "precision": precision, "batch_size": batch_size or 1}
            flags = (f"--{name}={value}" for name, value in own.items())
            cost = run_python("-m", "benchmarks.timed_whisper", side, *flags)
            printed, *words = cost.printed.splitlines()[-1].split()
            seconds = float(printed)
            if side != "ours":
                fastest = min(seconds, fastest or seconds)
            ratio = f"{fastest / seconds:.2f}" if side == "ours" and fastest else None
            costs: list[Cell] = [f"{seconds:.2f}", ratio, cost.seconds, f"{cost.peak_gb:.2f}"]
            yield [Path(model).name, f"{side}, {setting}", *costs, wer(refs, words)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("manifest", type=Path, help="of the Fish Fillets NG's speech")
    add("models", nargs="+", help="such as openai/whisper-base")
    add("--minutes", type=float, default=5, help="of the clips, to which the pauses add")
    add("--beam_size", type=int, default=1)
    add("--dtypes", nargs="*", default=["auto"])
    add("--peer", nargs="+", default=["int8:8"], metavar="PRECISION:BATCH_SIZE")
    add("--ngpu", type=int, choices=(0, 1), default=0)
    args = parser.parse_args()
    clips, rows = first_minutes(read_levels(args.manifest)[1], args.minutes), list[list[Cell]]()
    with tempfile.TemporaryDirectory() as work:
        turns = write_conversation(audio := Path(work, "conversation.wav"), clips)
        refs = [turn.text for turn in turns]
        print(f"{turns[-1].end:.0f} s and {len(' '.join(refs).split())} words", flush=True)
        for model in args.models:
            rows += rows_of(args, model, audio, refs)
    print(ResultTable(HEADER, rows).markdown())


if __name__ == "__main__":
    main()
