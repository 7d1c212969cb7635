"""The Speech Accent Archive's readers, with word times from the Montreal Forced Aligner."""

import argparse
import csv
from pathlib import Path
from random import Random

import numpy as np
import soundfile

from benchmarks.corpus_forms import write_rows
from espnet_geo.audio.reading import as_samples
from espnet_geo.audio.waveform import SAMPLE_RATE
from local.accents import Reader, read_readers


def samples_of(reader: Reader) -> np.ndarray:
    samples, rate = soundfile.read(reader.audio, dtype="float32")
    return as_samples(samples, rate, SAMPLE_RATE)


def shuffled_readers(tables: Path, repository: Path) -> list[Reader]:
    """In a fixed random order. Settings are chosen on the first hundred only."""
    readers = read_readers(tables, repository)
    return Random(0).sample(readers, len(readers))


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a manifest of each reader's first 10 s.")
    parser.add_argument("tables", type=Path, help="the folder of speakers.csv")
    parser.add_argument("repository", type=Path, help="the audio")
    parser.add_argument("manifest", type=Path)
    args = parser.parse_args()
    with (args.tables / "speakers.csv").open(encoding="utf-8") as file:
        readers = list(csv.DictReader(file))
    folder = args.repository.absolute()
    rows = [[folder / r["audio"], r["speaker"], r["lat"], r["lon"], 0, 10] for r in readers]
    write_rows(args.manifest, [["audio", "speaker", "lat", "lon", "start", "end"], *rows])


if __name__ == "__main__":
    main()
