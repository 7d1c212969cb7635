"""How many of the configurations in ESPnet's recipes load, and give stock ESPnet's hypotheses.

It counts those with CTC or attention that stock ESPnet builds with no download and no further
package. Weights are random, and encoders and decoders are cut to two blocks.
"""

import argparse
import logging
import os
import tempfile
from collections import Counter
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

import espnet_geo
from espnet_geo.errors import InputError

TOKENS = ["<blank>", "<unk>", *(f"w{number}" for number in range(30)), "<sos/eos>"]
PARTS = ("frontend", "preencoder", "encoder", "postencoder", "decoder", "model")
SAME, UNBUILT = "gives stock's hypotheses", "not built by stock ESPnet"


def model_settings(path: Path) -> dict[str, Any] | None:
    """None for a file that is no recogniser's training, or a transducer's."""
    try:
        given = yaml.safe_load(path.read_text(encoding="utf-8"))
    except yaml.YAMLError:
        return None
    if not (isinstance(given, dict) and "encoder" in given) or "joint_net_conf" in given:
        return None
    names = (*PARTS, *(f"{part}_conf" for part in (*PARTS, "ctc")), "input_size", "use_adapter")
    settings = {name: given[name] for name in names if name in given}
    for own in (settings.get("encoder_conf") or {}, settings.get("decoder_conf") or {}):
        own |= {"num_blocks": 2} if "num_blocks" in own else {}
        own |= {"interctc_layer_idx": [1]} if own.get("interctc_layer_idx") else {}
    return settings


def save_stock_model(settings: str, folder: Path) -> None:
    """As its training would."""
    from espnet2.tasks.asr import ASRTask

    (folder / "given.yaml").write_text(settings, encoding="utf-8")
    args = ASRTask.get_parser().parse_args(["--config", str(folder / "given.yaml")])
    args.token_list, args.token_type = TOKENS, "word"
    torch.manual_seed(0)
    torch.save(ASRTask.build_model(args).state_dict(), folder / "model.pth")
    (folder / "config.yaml").write_text(yaml.safe_dump(vars(args)), encoding="utf-8")


@cache
def outcome(settings: str) -> str:
    from espnet2.bin.asr_inference import Speech2Text

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        try:
            with redirect_stdout(None):  # where it names the packages that it lacks
                save_stock_model(settings, folder)
        except (Exception, SystemExit):
            return UNBUILT
        try:
            ours = espnet_geo.load(folder, beam_size=3, maxlenratio=-8.0)
        except InputError as error:
            return str(error).partition(": ")[2].partition(";")[0]
        search = {key: getattr(ours.options, key) for key in ("beam_size", "ctc_weight")}
        files = folder / "config.yaml", folder / "model.pth"
        stock = Speech2Text(*files, maxlenratio=-8.0, ctc_window_margin=0, **search)
    bins = stock.asr_train_args.input_size
    shape = (150, bins) if bins else (ours.bundle.backbone.sample_rate or 0,)
    speech = np.random.default_rng(0).normal(0, 0.1, shape).astype(np.float32)
    nbest = stock(speech)
    _, _, ids, hypothesis = (nbest[0] if isinstance(nbest, tuple) else nbest)[0]
    [(_, result)] = ours.decode([speech])
    is_same = result.hypotheses[0].token_ids == [own for own in ids if own != len(TOKENS) - 1]
    is_near = abs(result.hypotheses[0].score - float(hypothesis.score)) < 0.01
    return SAME if is_same and is_near else "gives other hypotheses"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="of ESPnet")
    os.environ["HF_HUB_OFFLINE"] = "1"  # read when its client is imported
    logging.disable(logging.ERROR)
    files = parser.parse_args().checkout.glob("egs2/*/asr1/conf/**/*.yaml")
    counts = Counter[str]()
    for path in sorted(path for path in files if not path.is_symlink()):
        if settings := model_settings(path):
            counts[found := outcome(yaml.safe_dump(settings))] += 1
            if found not in (SAME, UNBUILT):
                print(f"{path}: {found}", flush=True)
    print(*(f"{count:4} {found}" for found, count in counts.most_common()), sep="\n")
    print(f"{counts[SAME] / (counts.total() - counts[UNBUILT]):.1%} of those that stock builds")


if __name__ == "__main__":
    main()
