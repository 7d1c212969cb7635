"""LoRA and GC-LoRA on Whisper, on held-out levels of the Fish Fillets NG's Dutch speech."""

import argparse
import json
from dataclasses import asdict
from itertools import chain
from pathlib import Path

from benchmarks import fillets
from espnet_geo.bin import cli
from espnet_geo.recipe.config import load_config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--backbone", default="openai/whisper-tiny")
    parser.add_argument("--epochs", type=int, default=1)
    args = parser.parse_args()
    work, config = args.work_dir, args.work_dir / "config.yaml"
    levels, held_out = fillets.read_levels(args.manifest)
    fillets.write_split(work / "manifest.csv", train=chain(*levels), test=held_out)
    placeless = ("lora", "lora_output", "lora_query_value", "gc_lora")
    adapters = [asdict(c) for c in load_config("adapters").compare_adapters if c.label in placeless]
    settings = {"training": {"max_epoch": args.epochs}, "compare_adapters": adapters}
    config.write_text(json.dumps({"extends": "whisper", **settings}))
    corpus = ["--corpus", work / "manifest.csv"]
    model = ["--backbone", args.backbone, "--language", "nl", "--config", config]
    run = ["run", "--name", "fillets", "--work_dir", work, *corpus, *model]
    test, plain = work / "data/fillets/test", work / "exp/fillets/finetuned"
    for flags in (
        [*run, "--stop_stage", 5],
        [*run, "--stage", 16],
        ["decode", "--model", plain, "--data_dir", test, "--output_dir", work / "plain"],
        ["score", "--ref", test / "text", "--hyp", work / "plain/1best_recog/text"],
    ):
        cli.main([str(flag) for flag in flags])
    print("That last figure is without adapters.")


if __name__ == "__main__":
    main()
