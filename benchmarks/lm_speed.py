"""Two passes with each kind of language model, beside stock ESPnet's one, at the paper's size.

Weights are random, and the output's length is fixed. Stock's n-gram needs `pip install kenlm`.
"""

import argparse
import logging
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from espnet2.tasks.lm import LMTask

import espnet_geo
from benchmarks.decode_speed import noise, search_for, stock_model
from benchmarks.measure import seconds_taken, sharing_a_core
from benchmarks.paper_size import random_bundle
from espnet_geo.audio.waveform import SAMPLE_RATE
from espnet_geo.language_models.arpa import write_arpa
from espnet_geo.language_models.kneser_ney import estimate
from espnet_geo.reports.table import Cell, ResultTable

# As in ESPnet's recipe for LibriSpeech, and ESPnet's default.
NEURAL: dict[str, dict[str, int]] = {
    "transformer": {"embed_unit": 128, "att_unit": 512, "head": 8, "unit": 2048, "layer": 16},
    "seq_rnn": {},
}
NGRAM_SENTENCES, UTTERANCES = 50_000, 16


def save_language_model(kind: str, tokens: list[str], folder: Path) -> dict[str, Any]:
    """Returns the options that name it."""
    if kind == "ngram":
        ids = np.random.default_rng(0).zipf(1.3, (NGRAM_SENTENCES, 20)) % (len(tokens) - 3) + 2
        write_arpa(folder / "lm.arpa", estimate(np.array(tokens)[ids].tolist(), order=4))
        return {"ngram_file": str(folder / "lm.arpa"), "ngram_weight": 0.3}
    args = LMTask.get_parser().parse_args(["--lm", kind])
    args.token_list, args.lm_conf = tokens, NEURAL[kind]
    torch.save(LMTask.build_model(args).state_dict(), folder / "lm.pth")
    (folder / "lm.yaml").write_text(yaml.safe_dump(vars(args)), encoding="utf-8")
    return {"lm_file": folder / "lm.pth", "lm_train_config": folder / "lm.yaml", "lm_weight": 0.3}


def row_of(kind: str, tokens: list[str], folder: Path, one_core: bool) -> list[Cell]:
    search = search_for([10], 20) | save_language_model(kind, tokens, folder)
    ours, waves = espnet_geo.load(folder / "ours", **search), noise([10] * UTTERANCES)
    first = ours.transcribe(waves[0], SAMPLE_RATE)
    ours.bundle.export(folder / "folded", first.place)
    stock = stock_model(folder / "folded", **search)
    jobs = [partial(ours.transcribe_all, waves, SAMPLE_RATE), partial(stock, waves[0])]
    in_all, theirs = sharing_a_core(jobs) if one_core else map(seconds_taken, jobs)
    seconds = in_all / UTTERANCES
    exact = stock_model(folder / "folded", ctc_window_margin=0, **search)(waves[0])[0][2]
    is_same = exact == first.hypotheses[0].token_ids
    return [kind, theirs, f"{seconds:.2f}", theirs / seconds, "yes" if is_same else "no"]


def main() -> None:
    parser, kinds = argparse.ArgumentParser(description=__doc__), [*NEURAL, "ngram"]
    parser.add_argument("--kinds", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--one_core", action="store_true", help="both sides at once, in CPU time")
    args = parser.parse_args()
    logging.disable(logging.WARNING)  # stock ESPnet warns of each fixed-length output
    with tempfile.TemporaryDirectory() as name:
        (bundle := random_bundle()).save(Path(name, "ours"))
        tokens = bundle.backbone.tokens.names(range(bundle.backbone.vocabulary.size))
        rows = [row_of(kind, tokens, Path(name), args.one_core) for kind in args.kinds]
    header = ["10 s, beam 20", "Stock s", "Ours s", "x stock", "Same hypothesis"]
    print(ResultTable(header, rows).markdown())


if __name__ == "__main__":
    main()
