"""Does LoRA lower Whisper's WER on held-out levels of the Fish Fillets NG's Dutch speech?

The manifest has the columns audio, text, speaker and level. That speech has no places, so each
level gets a made-up one, which keeps it on one side of the recipe's split. LoRA does not read it.
"""

import argparse
import csv
from pathlib import Path

from benchmarks.corpus_forms import write_rows
from espnet_geo.backbones.loading import load_backbone
from espnet_geo.bin import cli
from espnet_geo.bundle import Bundle
from espnet_geo.data import kaldi
from espnet_geo.decoding.directory import decode_to_folder, speech_of
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.scoring.evaluation import EvaluationSet, rate
from espnet_geo.scoring.significance import matched_pairs
from espnet_geo.scoring.word_errors import References


def write_manifest(source: Path, target: Path) -> None:
    with source.open(encoding="utf-8") as file:
        clips = list(csv.DictReader(file, delimiter="\t"))
    levels = sorted({clip["level"] for clip in clips})
    rows = [
        [
            c["audio"],
            c["text"],
            f"{c['level']}-{c['speaker']}",
            52,
            5 + levels.index(c["level"]) / 100,
        ]
        for c in clips
    ]
    write_rows(target, [["audio", "text", "speaker", "lat", "lon"], *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--backbone", default="openai/whisper-tiny")
    parser.add_argument("--epochs", type=int, default=1)
    args = parser.parse_args()
    work, config = args.work_dir, args.work_dir / "config.yaml"
    write_manifest(args.manifest, work / "manifest.csv")
    config.write_text(f"{{extends: whisper, training: {{max_epoch: {args.epochs}}}}}")
    corpus = [
        "--corpus",
        work / "manifest.csv",
        "--audio_dir",
        args.manifest.parent,
        "--skip_faulty",
    ]
    model = ["--backbone", args.backbone, "--language", "nl", "--config", config]
    flags = ["run", "--name", "fillets", "--work_dir", work, "--stop_stage", 6, *corpus, *model]
    cli.main([str(flag) for flag in flags])

    data, exp = work / "data/fillets", work / "exp/fillets"
    utterances, train = (kaldi.read_directory(data / name) for name in ("test", "train"))
    test, results = EvaluationSet(utterances, References(data / "test/text"), train), []
    print(f"{test.words.sum():,} words from {len({u.place for u in utterances})} held-out levels")
    plain = load_backbone(exp / "finetuned")
    adapted = Bundle(plain).add(exp / "lora/adapters.safetensors")
    for name, bundle in (("before", Bundle(plain)), ("after", adapted)):
        speech, ids = speech_of(utterances, bundle), [u.id for u in utterances]
        decode_to_folder(Recognizer(bundle), speech, ids, data / "test/utt2coords", work / name)
        results.append(scored := test.score(work / name / "1best_recog/text"))
        inserted = "".join(scored.steps).count("I")
        print(f"{name}: WER {rate(scored.errors, test.words):.1f}%, with {inserted} insertions")
    significance = matched_pairs(zip(results[1].steps, results[0].steps, strict=True))
    print(f"Matched pairs: z = {significance.z:.1f}, p = {significance.p:.1g}")


if __name__ == "__main__":
    main()
