"""The time for each file, as one folder grows to tens of thousands of recordings."""

import argparse
import logging
import tempfile
from functools import partial
from pathlib import Path

import soundfile

import espnet_geo
from benchmarks.measure import seconds_taken
from espnet_geo.bin import cli
from espnet_geo.corpus.speech import waveforms
from espnet_geo.formats import kaldi


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_dir", type=Path, help="of a finished demo")
    parser.add_argument("--counts", type=int, nargs="+", default=[3000, 30000])
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    recognizer = espnet_geo.load(args.work_dir / "exp/demo/model", greedy=True)
    _, speech = next(waveforms(kaldi.read_directory(args.work_dir / "data/demo/test"), 16000))
    word = speech[(abs(speech) > 0.05).argmax() :][:8000]
    print("| Files | `transcribe`, ms each | Again | `prepare` |\n|---:|---:|---:|---:|")
    for count in args.counts:
        with tempfile.TemporaryDirectory() as scratch:
            (audio := Path(scratch, "audio")).mkdir()
            rows = ["audio,text,speaker"]
            for number in range(count):
                soundfile.write(audio / f"{number}.wav", word, 16000)
                rows.append(f"{number}.wav,ja,speaker{number // 10}")
            (audio / "manifest.csv").write_text("\n".join(rows))
            transcribe = partial(espnet_geo.transcribe, audio, recognizer, Path(scratch, "out"))
            prepare = partial(cli.main, ["prepare", str(audio), "--output_dir", f"{scratch}/data"])
            seconds = [seconds_taken(transcribe), seconds_taken(transcribe), seconds_taken(prepare)]
            times = [f"{1000 * own / count:.1f}" for own in seconds]
            print(f"| {count:,} | {' | '.join(times)} |", flush=True)


if __name__ == "__main__":
    main()
