#!/usr/bin/env python3
"""Make a manifest from a clone of Bartelds/language-variation: ten words from 106 places.

The speech is from the Meertens Institute's Goeman-Taeldeman-Van Reenen project, as selected by
Bartelds and Wieling (NAACL 2022). A place's words are joined into one utterance, because one word
is too short to locate. Their order is shuffled, or the text would be the same everywhere.
"""

import argparse
import csv
import random
import sys
import wave
from pathlib import Path

# The file names' spelling of a place, where the tables have another.
FILE_NAMES = {
    "Eijsden": "Eisden",
    "Formerum": "Formearum",
    "Loenen": "Loenen-Utrecht",
    "Vriezenveen": "Friezenveen",
}


def read_rows(path: Path) -> list[list[str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [row for row in csv.reader(file) if row]


def join_audio(clips: list[Path], target: Path) -> None:
    with wave.open(str(target), "wb") as joined:
        for clip in clips:
            with wave.open(str(clip), "rb") as word:
                if not joined.tell():
                    joined.setparams(word.getparams())
                joined.writeframes(word.readframes(word.getnframes()))


def write_corpus(clone: Path, manifest: Path) -> None:
    groups = {row[0].split()[0]: row[1] for row in read_rows(clone / "data/gold_numeric_106.csv")}
    rows = [["audio", "text", "speaker", "lat", "lon", "region"]]
    manifest.parent.mkdir(parents=True, exist_ok=True)
    for locality, lon, lat in read_rows(clone / "data/coordinates.csv"):
        place = locality.split()[0]
        clips = sorted((clone / "wav").glob(f"{FILE_NAMES.get(place, place)}_*.wav"))
        if not clips:
            sys.exit(f"error: {clone / 'wav'} has no recording of {place}; clone it again")
        random.Random(place).shuffle(clips)
        join_audio(clips, manifest.with_name(f"{place}.wav"))
        text = " ".join(clip.stem.rpartition("_")[2].lower() for clip in clips)
        rows.append([f"{place}.wav", text, place, lat, lon, f"group {groups[place]}"])
    with manifest.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument("manifest", type=Path, help="the CSV file to write; audio goes beside it")
    args = parser.parse_args()
    if not (args.clone / "data/coordinates.csv").is_file():
        sys.exit(f"error: {args.clone} is no clone of Bartelds/language-variation")
    write_corpus(args.clone, args.manifest)


if __name__ == "__main__":
    main()
