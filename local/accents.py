#!/usr/bin/env python3
"""Make a corpus for recognition from the Speech Accent Archive (Steven Weinberger, CC BY-NC-SA).

All its speakers read one passage, which a model would learn by heart. So each speaker's words are
cut out and spliced in a random order. docs/corpus.md describes the two tables that this takes.
"""

import argparse
import csv
import sys
from collections import Counter
from itertools import batched
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
import soundfile

WORDS_AN_UTTERANCE, PAUSE_SECONDS = 23, 0.03
SHARES = {"train": 0.7, "dev": 0.1, "test": 0.2}


class TimedWord(NamedTuple):
    text: str
    start: float
    end: float


class Reader(NamedTuple):
    name: str
    audio: Path
    words: list[TimedWord]
    birthplace: tuple[str, str]
    first_language: str
    is_standard: bool  # a native speaker from the United States


def read_readers(tables: Path, clone: Path) -> list[Reader]:
    """Those who have word times."""
    with (tables / "speakers.csv").open(encoding="utf-8-sig", newline="") as file:
        speakers = {row["speaker"]: row for row in csv.DictReader(file)}
    with (tables / "word_times.tsv").open(encoding="utf-8-sig", newline="") as file:
        (_, *passage), *rows = filter(None, csv.reader(file, delimiter="\t"))
    readers = []
    for name, *cells in rows:
        spans = (map(float, cell.split("-")) for cell in cells)
        words = [TimedWord(text, *span) for text, span in zip(passage, spans, strict=True)]
        row = speakers[name]
        language, birthplace = row["first_language"], (row["lat"], row["lon"])
        is_standard = (language, row["country"]) == ("english", "usa")
        readers.append(Reader(name, clone / row["audio"], words, birthplace, language, is_standard))
    return readers


def split_by_place(readers: list[Reader], seed: int) -> dict[tuple[str, str], str]:
    """Each place, in a random order, goes to the set that is furthest under its share."""
    speakers_at = Counter(reader.birthplace for reader in readers)
    sizes, sets = dict.fromkeys(SHARES, 0), {}
    for place in Random(seed).sample(sorted(speakers_at), len(speakers_at)):
        sets[place] = name = min(SHARES, key=lambda name: sizes[name] / SHARES[name])
        sizes[name] += speakers_at[place]
    return sets


def splice(reader: Reader, target: Path, seed: int) -> list[tuple[str, float, float]]:
    """Write the reader's new recording. Returns each utterance's text, start and end."""
    samples, rate = soundfile.read(reader.audio, dtype="int16")
    if reader.words[-1].start * rate > len(samples):
        sys.exit(f"error: {reader.audio} ends before its last word; check out commit 26d79a2")
    pause = np.zeros((round(PAUSE_SECONDS * rate), *samples.shape[1:]), samples.dtype)
    shuffled = Random(f"{seed} {reader.name}").sample(reader.words, len(reader.words))
    pieces, utterances, start = [], [], 0.0
    for words in batched(shuffled, WORDS_AN_UTTERANCE):
        for word in words:
            pieces += [samples[round(word.start * rate) : round(word.end * rate)], pause]
        end = sum(map(len, pieces)) / rate
        utterances.append((" ".join(word.text for word in words), start, end))
        start = end
    soundfile.write(target, np.concatenate(pieces), rate)
    return utterances


def write_corpus(readers: list[Reader], manifest: Path, seed: int) -> None:
    sets = split_by_place(readers, seed)
    manifest.parent.mkdir(parents=True, exist_ok=True)
    rows: list[list[object]] = [
        ["audio", "text", "start", "end", "speaker", "lat", "lon", "region", "split"]
    ]
    for reader in readers:
        audio = manifest.with_name(f"{reader.name}.wav")
        labels = [reader.name, *reader.birthplace, reader.first_language, sets[reader.birthplace]]
        rows += ([audio.name, *utterance, *labels] for utterance in splice(reader, audio, seed))
    with manifest.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="the folder of speakers.csv and word_times.tsv")
    parser.add_argument("clone", type=Path, help="of andrewwang247/accent-classifier, at 26d79a2")
    parser.add_argument("manifest", type=Path, help="the CSV file to write; audio goes beside it")
    parser.add_argument("--seed", type=int, default=0, help="of the order and the split")
    args = parser.parse_args()
    for path in (args.tables / "speakers.csv", args.tables / "word_times.tsv"):
        if not path.is_file():
            sys.exit(f"error: {path} is missing; see docs/corpus.md")
    readers = [reader for reader in read_readers(args.tables, args.clone) if not reader.is_standard]
    if absent := next((reader.audio for reader in readers if not reader.audio.is_file()), None):
        sys.exit(f"error: {absent} is missing; give a whole clone, at commit 26d79a2")
    write_corpus(readers, args.manifest, args.seed)


if __name__ == "__main__":
    main()
