"""Training Whisper's adapters with `run`, beside PEFT's LoRA under transformers' own trainer.

Both get the same clips, rank, layers, rate, passes and speech in an update. Each training is a new
process, timed whole. It needs `pip install peft`, and an idle machine.
"""

import argparse
import json
import tempfile
from itertools import chain
from pathlib import Path

import yaml

import espnet_geo
from benchmarks import fillets
from benchmarks.long_recording import wer
from benchmarks.measure import run_command, run_python
from espnet_geo.audio.reading import duration_of
from espnet_geo.bundle import Bundle
from espnet_geo.formats import kaldi
from espnet_geo.hub import model_folder
from espnet_geo.reports.table import Cell, ResultTable

HEADER = ["Training", "Seconds", "Minutes for an hour of speech", "x PEFT", "Peak GB", "WER"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help="of the Fish Fillets NG's speech")
    parser.add_argument("--backbone", default="openai/whisper-tiny")
    parser.add_argument("--minutes", type=float, default=20)
    args = parser.parse_args()
    (dev, test, *levels), held_out = fillets.read_levels(args.manifest)
    train = fillets.first_minutes(chain(*levels), args.minutes)
    with tempfile.TemporaryDirectory() as name:
        work, exp = Path(name), Path(name, "exp/timed")
        corpus = fillets.write_split(work / "corpus.csv", train=train, dev=dev, test=test)
        flags = ["--corpus", corpus, "--backbone", args.backbone, "--language", "nl"]
        ours = run_command("run", *flags, "--name", "timed", "--work_dir", work, "--stop_stage", 6)
        bundle = Bundle.load(exp / "finetuned").add(exp / "lora/adapters.safetensors")
        bundle.export(work / "ours", place=None)
        assert bundle.adapters

        options = yaml.safe_load((exp / "lora/espnet/train.yaml").read_text())
        joined = len(kaldi.read_directory(work / "data/timed/train"))
        an_update = options["batch_size"] * options["accum_grad"] * len(train) / joined
        settings = {
            "clips": [[str(clip.audio), clip.text] for clip in train],
            "rank": bundle.adapters.settings.rank,
            "targets": [path for path, _ in bundle.adapters.factors()],
            "lr": options["optim_conf"]["lr"],
            "passes": options["max_epoch"],
            "batch_size": round(an_update),
        }
        (job := work / "peft.json").write_text(json.dumps(settings))
        peft = run_python("-m", "benchmarks.timed_peft", model_folder(args.backbone), job)

        fillets.write_conversation(audio := work / "conversation.wav", held_out)

        def wer_of(model: Path) -> str:
            exact = {"dtype": "float32", "num_speakers": 1}
            batch = espnet_geo.transcribe(audio, model, work / f"{model.name}.out", **exact)
            return wer((clip.text for clip in held_out), [batch.interviews[0].text])

        hours = sum(duration_of(clip.audio) for clip in train) / 3600
        rows: list[list[Cell]] = [["None", None, None, None, None, wer_of(exp / "finetuned")]]
        for side, cost in (("peft", peft), ("ours", ours)):
            speed = [cost.seconds, cost.seconds / 60 / hours, peft.seconds / cost.seconds]
            rows.append([side, *speed, cost.peak_gb, wer_of(work / side)])
    print(f"{len(train)} clips, joined into {joined}; PEFT's batch is {settings['batch_size']}")
    print(ResultTable(HEADER, rows).markdown())


if __name__ == "__main__":
    main()
