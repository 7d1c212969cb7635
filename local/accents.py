#!/usr/bin/env python3
"""Make a corpus for recognition from the Speech Accent Archive (Steven Weinberger, CC BY-NC-SA).

All its speakers read one passage, which a model would learn by heart. So each speaker's words are
cut out and spliced in a random order. docs/corpus.md describes the two tables that this takes.
"""

import argparse
import csv
import re
from collections import Counter
from itertools import batched
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
import soundfile

from espnet_geo.bin.console import console
from espnet_geo.errors import InputError, Problems
from espnet_geo.files import read_saved_text
from espnet_geo.formats.sheets import Columns, Sheet
from espnet_geo.formats.workbook import MAX_TABLE_BYTES
from espnet_geo.geo.notation import parse_place
from espnet_geo.geo.places import Place

WORDS_AN_UTTERANCE, PAUSE_SECONDS = 23, 0.03
COMMIT = "its last commit before 2021-04-15"  # later ones cut the silences
SHARES = {"train": 0.7, "dev": 0.1, "test": 0.2}
_NEEDED = ("speaker", "audio", "country", "firstlanguage", "lat", "lon")
SPEAKER_COLUMNS = Columns(
    dict.fromkeys(_NEEDED, ()), lambda found: ", ".join(n for n in _NEEDED if n not in found)
)


class TimedWord(NamedTuple):
    text: str
    start: float
    end: float


class Reader(NamedTuple):
    name: str
    audio: Path
    words: list[TimedWord]
    birthplace: Place
    first_language: str
    is_standard: bool  # a native speaker from the United States


def _timed_word(text: str, cell: str) -> TimedWord:
    times = re.fullmatch(r"(\d+\.?\d*)-(\d+\.?\d*)", cell)
    if not times or float(times[1]) >= float(times[2]):
        raise InputError(f"{text!r} has the times {cell!r}; write them as 0.39-1.13")
    return TimedWord(text.lower(), float(times[1]), float(times[2]))


def _word_times(path: Path, problems: Problems) -> dict[str, list[TimedWord]]:
    lines = [line.split() for line in read_saved_text(path, MAX_TABLE_BYTES).splitlines()]
    rows = [(number, cells) for number, cells in enumerate(lines, 1) if cells]
    if len(rows) < 2 or rows[0][1][0].lower() != "speaker":
        raise InputError(f"{path}: needs `speaker` and the words, with tabs, above a row for each")
    passage, words = rows[0][1][1:], {}
    for number, (name, *cells) in rows[1:]:
        with problems.at(f"{path}:{number}"):
            if len(cells) != len(passage):
                raise InputError(f"has {len(cells)} times for {len(passage)} words")
            words[name] = list(map(_timed_word, passage, cells))
    return words


def read_readers(tables: Path, clone: Path) -> list[Reader]:
    """Those who have word times."""
    problems, readers = Problems(), []
    timed = _word_times(tables / "word_times.tsv", problems)
    for where, row in Sheet(tables / "speakers.csv", SPEAKER_COLUMNS).rows(problems):
        with problems.at(where):
            if empty := SPEAKER_COLUMNS.lacking(row):
                raise InputError(f"has no {empty}")
            if words := timed.pop(name := row["speaker"], None):
                place, language = parse_place(row["lat"], row["lon"]), row["firstlanguage"]
                is_standard = (language.lower(), row["country"].lower()) == ("english", "usa")
                audio = clone / row["audio"]
                readers.append(Reader(name, audio, words, place, language, is_standard))
    for name in timed:
        problems.add(f"{tables / 'speakers.csv'}: has no whole row for {name}")
    problems.raise_if_any()
    return readers


def split_by_place(readers: list[Reader], seed: int) -> dict[Place, str]:
    """Each place, in a random order, goes to the set that is furthest under its share."""
    speakers_at = Counter(reader.birthplace for reader in readers)
    sizes, sets = dict.fromkeys(SHARES, 0), {}
    for place in Random(seed).sample(sorted(speakers_at, key=str), len(speakers_at)):
        sets[place] = name = min(SHARES, key=lambda name: sizes[name] / SHARES[name])
        sizes[name] += speakers_at[place]
    return sets


def splice(reader: Reader, target: Path, seed: int) -> list[tuple[str, float, float]]:
    """Write the reader's new recording. Returns each utterance's text, start and end."""
    samples, rate = soundfile.read(reader.audio, dtype="int16")
    if reader.words[-1].start * rate > len(samples):
        raise InputError(f"{reader.audio}: ends before its last word; check out {COMMIT}")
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
    parser.add_argument("clone", type=Path, help=f"andrewwang247/accent-classifier, at {COMMIT}")
    parser.add_argument("manifest", type=Path, help="the CSV file to write; audio goes beside it")
    parser.add_argument("--seed", type=int, default=0, help="of the order and the split")
    args = parser.parse_args()
    with console():
        readers = [own for own in read_readers(args.tables, args.clone) if not own.is_standard]
        if absent := next((own.audio for own in readers if not own.audio.is_file()), None):
            raise InputError(f"{absent}: is missing; give a whole clone, at {COMMIT}")
        write_corpus(readers, args.manifest, args.seed)


if __name__ == "__main__":
    main()
