"""Time two-pass decoding beside stock ESPnet's single pass, at the paper's size.

Weights are random, so both sides are held to a fixed output length. Run it on an idle machine:

    .venv/bin/python benchmarks/decode_speed.py
"""

import argparse
import logging
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import soundfile
import torch
from espnet2.bin.asr_inference import Speech2Text

import espnet_geo
from espnet_geo.backbones.espnet import EspnetBackbone
from espnet_geo.bundle import Bundle
from espnet_geo.data.audio import SAMPLE_RATE
from espnet_geo.data.kaldi import write_table
from espnet_geo.decoding.recognizer import Transcript
from espnet_geo.geo.bounds import Bounds
from espnet_geo.nn.adapters import Adapters, AdapterSettings
from espnet_geo.nn.heads.base import HeadSettings
from espnet_geo.nn.heads.regression import CoordinateHead
from espnet_geo.nn.weights import count_parameters
from espnet_geo.recipe.config import load_config
from espnet_geo.reports.table import Cell, ResultTable

TOKENS_PER_SECOND = 4


def stock_shaped(cascaded: dict[str, Any]) -> dict[str, Any]:
    """Stock ESPnet cannot load the paper's model, so it is timed on that one's Conformer."""
    return {
        "frontend_conf": {"n_mels": 80, "win_length": 400, "hop_length": 160},
        "encoder": "conformer",
        "encoder_conf": cascaded["encoder_conf"] | {"interctc_layer_idx": []},
        "decoder": "transformer",
        "decoder_conf": cascaded["decoder_conf"],
    }


def write_models(folder: Path) -> Bundle:
    """A bundle in `ours`, and its backbone alone in `stock`."""
    config = load_config("paper")
    words = [f"w{number}" for number in range(config.tokens.size - 3)]
    tokens = {"token_type": "word", "token_list": ["<blank>", "<unk>", *words, "<sos/eos>"]}
    backbone = EspnetBackbone(stock_shaped(config.model) | tokens)
    settings = AdapterSettings("gloria", config.adapters.rank, backbone.default_targets)
    adapters, head = (
        Adapters(backbone.model, settings),
        CoordinateHead(backbone.width, HeadSettings()),
    )
    counts = [count_parameters(part) / 1e6 for part in (backbone.model, adapters, head)]
    print("Parameters: backbone {:.1f}M, adapters {:.1f}M, head {:.2f}M".format(*counts))
    bundle = Bundle(backbone, adapters, {"crh": head}, Bounds(51.0, 4.0, 0.4, 1.6))
    bundle.save(folder / "ours")
    bundle.export(folder / "stock", place=None)
    return bundle


def stock_model(folder: Path, **search: Any) -> Speech2Text:
    return Speech2Text(folder / "config.yaml", folder / "model.pth", **search)


def seconds_taken(job: Callable[[], object]) -> float:
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def compare(
    label: str, stock: Callable[[], object], ours: Callable[[], object], count: int, repeats: int
) -> list[Cell]:
    """The two sides take turns, so that a drift in the machine's speed hits both."""
    times = [(seconds_taken(stock) / count, seconds_taken(ours) / count) for _ in range(repeats)]
    theirs, mine = map(median, zip(*times, strict=True))
    return [label, f"{theirs:.2f}", f"{mine:.2f}", theirs / mine]


def command_line(module: str, folder: Path, weights: Path, flags: list[str]) -> None:
    paths = ["--asr_train_config", weights.with_name("config.yaml"), "--asr_model_file", weights]
    data = ["--data_path_and_name_and_type", f"{folder}/wav.scp,speech,sound"]
    command = [sys.executable, "-m", module, *paths, *data, "--output_dir", folder / "out", *flags]
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


def agrees(
    bundle: Bundle, folder: Path, wave: np.ndarray, ours: Transcript, search: dict[str, Any]
) -> bool:
    """Whether stock ESPnet, with the adapters folded in at the predicted place, finds the same."""
    bundle.export(folder / "folded", ours.place)
    _, _, ids, _ = stock_model(folder / "folded", ctc_window_margin=0, **search)(wave)[0]
    return bool(ids == ours.hypotheses[0].token_ids)


def run(args: argparse.Namespace, folder: Path) -> None:
    torch.manual_seed(0)
    bundle = write_models(folder)
    shape = (args.utterances, round(args.seconds * SAMPLE_RATE))
    waves = list(np.random.default_rng(0).normal(scale=0.1, size=shape).astype(np.float32))
    length = round(TOKENS_PER_SECOND * args.seconds)
    search = {
        "beam_size": args.beam_size,
        "ctc_weight": 0.3,
        "maxlenratio": -1.0 * length,
        "minlenratio": 1.0 - length,
    }
    stock, ours = (
        stock_model(folder / "stock", **search),
        espnet_geo.load(folder / "ours", **search),
    )

    stock(waves[0])  # the first call of each side is not timed
    same = agrees(bundle, folder, waves[0], ours.transcribe(waves[0], SAMPLE_RATE), search)
    rows = [
        compare(
            "Python, 1 utterance",
            lambda: stock(waves[0]),
            lambda: ours.transcribe(waves[0], SAMPLE_RATE),
            1,
            3,
        ),
        compare(
            f"Python, {len(waves)} utterances",
            lambda: [stock(wave) for wave in waves],
            lambda: ours.transcribe_all(waves, SAMPLE_RATE),
            len(waves),
            1,
        ),
    ]
    if args.command_line:
        files = {f"u{number}": folder / f"{number}.wav" for number in range(len(waves))}
        for path, wave in zip(files.values(), waves, strict=True):
            soundfile.write(path, wave, SAMPLE_RATE)
        write_table(folder / "wav.scp", files)
        flags = [f"--{name}={value}" for name, value in search.items()]
        rows.append(
            compare(
                f"Command, {len(waves)} utterances, start-up included",
                lambda: command_line(
                    "espnet2.bin.asr_inference", folder, folder / "stock/model.pth", flags
                ),
                lambda: command_line(
                    "espnet_geo.bin.asr_inference",
                    folder,
                    folder / "ours/model.safetensors",
                    [*flags, "--two_pass"],
                ),
                len(waves),
                1,
            )
        )
    print(
        f"{args.seconds:g} s, {length} tokens, beam {args.beam_size}, "
        f"{torch.get_num_threads()} threads, float32"
    )
    header = ["Seconds an utterance", "Stock, one pass", "Ours, two passes", "Ratio"]
    print(ResultTable(header, rows).markdown())
    print(f"Same hypothesis as stock ESPnet with the adapters folded in: {'yes' if same else 'NO'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--beam_size", type=int, default=20)
    parser.add_argument("--utterances", type=int, default=8)
    parser.add_argument("--command_line", action="store_true", help="also time both commands")
    args = parser.parse_args()
    logging.disable(logging.WARNING)  # stock ESPnet warns of each fixed-length output
    with tempfile.TemporaryDirectory() as folder:
        run(args, Path(folder))


if __name__ == "__main__":
    main()
