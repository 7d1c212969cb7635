"""Time two-pass decoding beside stock ESPnet's single pass, at the paper's size.

Weights are random, so both sides are held to a fixed output length. Run it on an idle machine.
"""

import argparse
import logging
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched, cycle, islice, product
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

import numpy as np
import soundfile
import torch
from espnet2.bin.asr_inference import Speech2Text
from torch.utils.flop_counter import FlopCounterMode

import espnet_geo
from benchmarks.measure import run_python, seconds_taken, sharing_a_core
from benchmarks.paper_size import random_bundle
from espnet_geo.audio.waveform import SAMPLE_RATE
from espnet_geo.formats.kaldi import write_table
from espnet_geo.nn.cpu_kernels import linear
from espnet_geo.nn.device import device_for
from espnet_geo.reports.table import Cell, ResultTable

TOKENS_PER_SECOND = 4
LENGTHS = {"2 s": [2], "10 s": [10], "30 s": [30], "mixed": [5, 2, 17, 3, 9, 1, 12, 4]}
MANY = {"2 s": 200, "10 s": 24, "30 s": 6, "mixed": 32}  # each fills several batches
STOCK_BATCH_SECONDS = 20


def noise(lengths: Sequence[int]) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [0.1 * rng.standard_normal(seconds * SAMPLE_RATE, np.float32) for seconds in lengths]


def search_for(lengths: Sequence[int], beam: int) -> dict[str, Any]:
    tokens = round(TOKENS_PER_SECOND * fmean(lengths))
    return {
        "beam_size": beam,
        "ctc_weight": 0.3,
        "maxlenratio": -1.0 * tokens,
        "minlenratio": 1.0 - tokens,
    }


def stock_batch_size(lengths: Sequence[int]) -> int:
    return max(2, round(STOCK_BATCH_SECONDS / fmean(lengths)))


def stock_model(folder: Path, **search: Any) -> Speech2Text:
    return Speech2Text(folder / "config.yaml", folder / "model.pth", **search)


def operations(folder: Path, lengths: Sequence[int], beam: int) -> float:
    """Of the products in two passes over an utterance."""
    recognizer = espnet_geo.load(folder / "ours", **search_for(lengths, beam))
    plain = torch.ops.mkldnn._linear_pointwise

    def of_product(x: torch.Size, *others: Any, out_shape: torch.Size, **_: Any) -> int:
        return 2 * x.numel() * out_shape[-1]

    with FlopCounterMode(display=False, custom_mapping={plain: of_product}) as counter:
        recognizer.transcribe_all(noise(lengths), SAMPLE_RATE)
    return float(counter.get_total_flops()) / len(lengths)


@torch.inference_mode()
def peak_rate(dtype: torch.dtype) -> float:
    """Operations a second, in the quicker of torch's product and oneDNN's."""
    x, weight = torch.randn(2, 2048, 1024, dtype=dtype)
    cpu_kernels = [partial(way, x, weight) for way in (linear, torch.nn.functional.linear)]
    return 2.0 * int(x.numel()) * len(weight) / min(map(seconds_taken, cpu_kernels * 30))


def headline(folder: Path, rounds: int, device: str, reduced: str) -> None:
    """Warm, in one process. The sides take turns, so that a drift in speed hits them all."""
    search, on_cpu = search_for([10], 20) | {"device": device}, device == "cpu"
    waves, stock = noise([10] * (16 if on_cpu else 48)), stock_model(folder / "stock", **search)
    ways: dict[str, tuple[Callable[[], object], int]] = {"Stock": (partial(stock, waves[0]), 1)}
    if on_cpu:  # where stock gains nothing from a batch
        quantised = stock_model(folder / "stock", quantize_asr_model=True, **search)
        ways["Stock, int8"] = partial(quantised, waves[0]), 1
    for count in () if on_cpu else (16, len(waves)):
        ways[f"Stock, {count} at once"] = partial(stock.batch_decode, waves[:count]), count
    of_stock = len(ways)
    for model, precision in product(
        ("ours", "cascaded"), dict.fromkeys(("float32", reduced, "auto"))
    ):
        own = search | {"ctc_weight": 0.0} if model == "cascaded" else search
        ours = espnet_geo.load(folder / model, dtype=precision, **own)
        for count in (1, len(waves)):
            job = partial(ours.transcribe_all, waves[:count], SAMPLE_RATE)
            ways[f"{model.title()}, {ours.settings['precision']}, {count} at once"] = job, count
    times = [
        [seconds_taken(job) / count for job, count in ways.values()] for _ in range(1 + rounds)
    ]
    medians = [median(column) for column in zip(*times[1:], strict=True)]
    rows: list[list[Cell]] = [
        [name, f"{seconds:.3f}", medians[0] / seconds, min(medians[:of_stock]) / seconds]
        for name, seconds in zip(ways, medians, strict=True)
    ]
    print(ResultTable(["10 s, beam 20", "Seconds", "x stock", "x its fastest"], rows).markdown())

    ours, same = espnet_geo.load(folder / "ours", **search), 0
    for wave, result in zip(waves, ours.transcribe_all(waves[:2], SAMPLE_RATE), strict=False):
        espnet_geo.load(folder / "ours").bundle.export(folder / "folded", result.place)
        ids = stock_model(folder / "folded", ctc_window_margin=0, **search)(wave)[0][2]
        same += ids == result.hypotheses[0].token_ids
    print(f"In float32, {same} of 2 hypotheses equal stock ESPnet's with the adapters folded in.\n")


class Timing(NamedTuple):
    python: float  # for each utterance
    start_up: float
    peak_gb: float

    def command(self, utterances: int) -> float:
        return self.start_up + utterances * self.python


def run_command(
    folder: Path, lengths: Sequence[int], search: dict[str, Any], *flags: object
) -> Timing:
    files = {f"u{number:04d}": folder / f"{number}.wav" for number in range(len(lengths))}
    for path, wave in zip(files.values(), noise(lengths), strict=True):
        soundfile.write(path, wave, SAMPLE_RATE)
    write_table(folder / "wav.scp", files)
    data = ["--data_path_and_name_and_type", f"{folder}/wav.scp,speech,sound"]
    options = [f"--{name}={value}" for name, value in search.items()]
    cost = run_python(
        "-m", "benchmarks.timed_decode", *flags, *data, *options, "--output_dir", folder / "out"
    )
    decoding = float(cost.printed.split()[-1])
    return Timing(decoding / len(lengths), cost.seconds - decoding, cost.peak_gb)


def cell(folder: Path, name: str, beam: int, count: int, precision: str) -> list[list[Cell]]:
    """Each in a new process. Stock's time for many is scaled up from its better batch size."""
    lengths = LENGTHS[name]
    search = search_for(lengths, beam)

    def stock(lengths: Sequence[int], *flags: object) -> Timing:
        model = [
            "--asr_train_config",
            folder / "stock/config.yaml",
            "--asr_model_file",
            folder / "stock/model.pth",
        ]
        return run_command(folder, lengths, search, "espnet2.bin.asr_inference", *model, *flags)

    def ours(lengths: Sequence[int], precision: str) -> Timing:
        flags = ["--model", folder / "ours", "--two_pass", "--dtype", precision]
        return run_command(folder, lengths, search, "espnet_geo.bin.asr_inference", *flags)

    many = list(islice(cycle(lengths), count))
    size = stock_batch_size(lengths)
    alone = stock(lengths)
    best = min(alone, stock(sorted(many[: max(size, len(lengths))]), "--batch_size", size))
    floor, rows = operations(folder, lengths, beam) / peak_rate(torch.float32), []
    for own, theirs in [(lengths, alone)] * (len(lengths) == 1) + [(many, best)]:
        exact, reduced = ours(own, "float32"), ours(own, precision)
        row: list[Cell] = [name, beam, len(own), f"{theirs.python:.2f}", f"{exact.python:.2f}"]
        row += [theirs.python / timing.python for timing in (exact, reduced)]
        row += [theirs.command(len(own)) / timing.command(len(own)) for timing in (exact, reduced)]
        peaks = " / ".join(f"{timing.peak_gb:.2f}" for timing in (theirs, exact, reduced))
        rows.append([*row, peaks, f"{floor / exact.python:.0%}"])
    return rows


def on_one_core(folder: Path, name: str, beam: int, count: int, reduced: str) -> None:
    """For a machine whose speed drifts. Warm, with stock at both its batch sizes."""
    lengths = LENGTHS[name]
    search, waves = search_for(lengths, beam), noise(list(islice(cycle(lengths), count)))
    size = stock_batch_size(lengths)
    alone, together = (stock_model(folder / "stock", **search) for _ in range(2))
    ways: dict[str, Callable[[list[np.ndarray]], object]] = {
        "Stock": lambda own: [*map(alone, own)],
        "Stock, batched": lambda own: [together.batch_decode([*b]) for b in batched(own, size)],
    }
    for precision in ("float32", reduced):
        ours = espnet_geo.load(folder / "ours", dtype=precision, **search)
        ways[f"Ours, {precision}"] = partial(ours.transcribe_all, sample_rate=SAMPLE_RATE)
    for way in ways.values():
        way(waves[:2])
    times = sharing_a_core([partial(way, waves) for way in ways.values()])
    rows: list[list[Cell]] = [
        [way, f"{seconds / count:.3f}", f"{min(times[:2]) / seconds:.2f}"]
        for way, seconds in zip(ways, times, strict=True)
    ]
    print(ResultTable([f"{name}, beam {beam}", "Seconds", "x stock's fastest"], rows).markdown())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", nargs="*", choices=LENGTHS, default=list(LENGTHS))
    parser.add_argument("--beams", nargs="+", type=int, default=[1, 10, 20])
    parser.add_argument("--many", type=int, help="utterances in every large cell")
    parser.add_argument("--rounds", type=int, default=3, help="of the first table")
    parser.add_argument("--ngpu", type=int, choices=(0, 1), default=0, help="for the first alone")
    parser.add_argument("--reduced", default="auto", help="the precision beside float32")
    parser.add_argument("--one_core", action="store_true", help="all sides at once, in CPU time")
    args = parser.parse_args()
    logging.disable(logging.WARNING)  # stock ESPnet warns of each fixed-length output
    with tempfile.TemporaryDirectory() as name:
        random_bundle().save((folder := Path(name)) / "ours")
        espnet_geo.load(folder / "ours").bundle.export(folder / "stock", place=None)
        rate = peak_rate(torch.float32) / 1e9
        print(f"{torch.get_num_threads()} threads reach {rate:.0f} GFLOP/s in float32")
        if args.rounds:
            random_bundle(cascaded=True).save(folder / "cascaded")
            headline(folder, args.rounds, device_for(args.ngpu), args.reduced)
        if args.one_core:
            for length, beam in product(args.lengths, args.beams):
                on_one_core(folder, length, beam, args.many or MANY[length], args.reduced)
        if args.ngpu or args.one_core:
            return
        rows = []
        for length, beam in product(args.lengths, args.beams):
            rows += (own := cell(folder, length, beam, args.many or MANY[length], args.reduced))
            print(*own, sep="\n", file=sys.stderr, flush=True)
    ratios = [
        f"{way}, {precision}"
        for way in ("Python", "Command")
        for precision in ("float32", args.reduced)
    ]
    header = ["Audio", "Beam", "Utterances", "Stock s", "Ours s", *ratios, "Peak GB", "Of floor"]
    print(ResultTable(header, rows).markdown())


if __name__ == "__main__":
    main()
