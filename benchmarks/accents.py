"""The Speech Accent Archive's readers, with word times from the Montreal Forced Aligner."""

import argparse
import csv
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
import soundfile

from benchmarks.corpus_forms import write_rows
from espnet_geo.audio.reading import as_samples
from espnet_geo.audio.waveform import SAMPLE_RATE
from espnet_geo.formats.annotation import Word


class Reader(NamedTuple):
    name: str
    audio: Path
    words: list[Word]

    def samples(self) -> np.ndarray:
        samples, rate = soundfile.read(self.audio, dtype="float32")
        return as_samples(samples, rate, SAMPLE_RATE)


def read_readers(tables: Path, repository: Path) -> list[Reader]:
    """In a fixed random order. Settings are chosen on the first hundred only."""
    with (tables / "speakers.csv").open(encoding="utf-8") as file:
        audio = {row["speaker"]: repository / row["audio"] for row in csv.DictReader(file)}
    with (tables / "word_times.tsv").open(encoding="utf-8") as file:
        (_, *passage), *rows = csv.reader(file, delimiter="\t")
    readers = []
    for name, *cells in rows:
        spans = (map(float, cell.split("-")) for cell in cells)
        words = [
            Word(text, start, end, 1.0) for text, (start, end) in zip(passage, spans, strict=True)
        ]
        readers.append(Reader(name, audio[name], words))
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
