"""Errors on names and on all other words, without and with `--hotwords`, in real Dutch.

The names are the words that the references write with a capital only, and not just at the start of
a sentence. Even levels are for choosing settings, and odd ones with the held-out ones are the test.
"""

import argparse
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rapidfuzz.distance import Levenshtein

import espnet_geo
from benchmarks import fillets
from espnet_geo.normalisers import LETTERS, NORMALISERS
from espnet_geo.reports.table import Cell, ResultTable

normalise = NORMALISERS[LETTERS]


def names_in(clips: Sequence[fillets.Clip], everything: str) -> list[str]:
    inner = (re.findall(r"(?<=[\w,] )[A-Z]\w{2,}(?![\w'-])", clip.text) for clip in clips)
    small = set(re.findall(r"\w+", everything))
    return sorted({name for own in inner for name in own if name.lower() not in small})


def errors(ref: Sequence[str], hyp: Sequence[str], names: set[str]) -> tuple[int, int]:
    """On names, a wrongly written one included, and on other words."""
    edits = Levenshtein.editops(ref, hyp)
    words = [hyp[edit.dest_pos] if edit.tag == "insert" else ref[edit.src_pos] for edit in edits]
    on_names = sum(word in names for word in words)
    return on_names, len(words) - on_names


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help="of the Fish Fillets speech")
    parser.add_argument("--model", default="openai/whisper-small")
    parser.add_argument("--dev", action="store_true")
    parser.add_argument("--one_in", type=int, default=6, help="of the clips that have no name")
    args = parser.parse_args()
    levels, held_out = fillets.read_levels(args.manifest)
    everything = " ".join(clip.text for own in (*levels, held_out) for clip in own)
    clips = [
        clip for own in (levels[::2] if args.dev else [*levels[1::2], held_out]) for clip in own
    ]
    names = names_in(clips, everything)
    keys = set(map(normalise, names))
    named = (bool(keys & {*normalise(clip.text).split()}) for clip in clips)
    clips = [
        c for n, (c, has) in enumerate(zip(clips, named, strict=True)) if has or not n % args.one_in
    ]
    ref = normalise(" ".join(clip.text for clip in clips)).split()
    said = sum(word in keys for word in ref)
    print(f"{len(names)} names, said {said} times among {len(ref):,} words")
    recognizer = espnet_geo.load(args.model, dtype="bfloat16", language="nl")
    rows: list[list[Cell]] = []
    searches: dict[str, dict[str, Any]] = {"Default": {}, "Beam 5": {"beam_size": 5}}
    searches["Hot words"] = {"hotwords": names}
    with tempfile.TemporaryDirectory() as work:
        fillets.write_conversation(audio := Path(work, "talk.wav"), clips)
        for title, search in searches.items():
            [own] = espnet_geo.transcribe(audio, recognizer, Path(work, title), **search).interviews
            on_names, others = errors(ref, normalise(own.text).split(), keys)
            rows.append([title, on_names, 100 * others / (len(ref) - said)])
    print(ResultTable(["Search", "Errors on names", "WER on other words"], rows).markdown())


if __name__ == "__main__":
    main()
