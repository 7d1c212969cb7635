"""WER of `transcribe` with `--dtype auto` beside float32 or faster-whisper, on untuned speech.

That is Dutch from Fish Fillets NG and English from the Speech Accent Archive, each clean and as
poor tape. No clip is used twice.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch

import espnet_geo
from benchmarks.accents import shuffled_readers
from benchmarks.fillets import Clip, read_levels, write_conversation, write_poor_tape
from benchmarks.measure import run_python
from benchmarks.whisper_speed import convert_for_peer
from espnet_geo.grouping import leading
from espnet_geo.normalisers import LETTERS, NORMALISERS
from espnet_geo.reports.table import Cell, ResultTable
from espnet_geo.scoring.alignment import align
from espnet_geo.scoring.significance import matched_pairs
from espnet_geo.scoring.word_errors import WordErrors

TUNED_READERS, PEER = 100, "faster-whisper"
normalise = NORMALISERS[LETTERS]


class Recording(NamedTuple):
    audio: Path
    language: str
    ref: str


def recordings(args: argparse.Namespace, folder: Path) -> Iterator[Recording]:
    readers = shuffled_readers(args.tables, args.repository)[TUNED_READERS:]
    passage = " ".join(word.text for word in readers[0].words)
    sources = {
        "nl": [clip for level in reversed(read_levels(args.manifest)[0]) for clip in level],
        "en": [Clip(reader.audio, passage, reader.name, "") for reader in readers],
    }
    for language in args.languages:
        for tape in ("clean", "poor"):
            clips = leading(sources[language], lambda clip: len(clip.text.split()), args.words)
            del sources[language][: len(clips)]
            write_conversation(audio := folder / f"{language} {tape}.wav", clips)
            if tape == "poor":
                write_poor_tape(audio, audio)
            yield Recording(audio, language, normalise(" ".join(clip.text for clip in clips)))


def hyp_of(recording: Recording, model: str, dtype: str, ngpu: int) -> str:
    language = {"language": recording.language} if "whisper" in model else {}
    with tempfile.TemporaryDirectory() as out:
        batch = espnet_geo.transcribe(
            recording.audio, model, out, dtype=dtype, ngpu=ngpu, num_speakers=1, **language
        )
    return normalise(batch.interviews[0].text)


def peers_hyps(model: str, sets: list[Recording]) -> Iterator[str]:
    convert_for_peer(model, converted := sets[0].audio.with_name("converted"), "int8")
    for audio, language, _ in sets:
        own = {"model": converted, "audio": audio, "language": language, "device": "cpu"}
        own |= {"precision": "int8", "batch_size": 8, "threads": torch.get_num_threads()}
        flags = (f"--{name}={value}" for name, value in own.items())
        printed = run_python("-m", "benchmarks.timed_whisper", PEER, *flags).printed
        yield normalise(printed.splitlines()[-1].partition(" ")[2])


def row_of(model: str, sets: list[Recording], beside: str, ngpu: int) -> list[Cell]:
    exact = (hyp_of(own, model, beside, ngpu) for own in sets)
    others = peers_hyps(model, sets) if beside == PEER else exact
    hyps = list(zip(others, (hyp_of(own, model, "auto", ngpu) for own in sets), strict=True))
    pairs = [[(own.ref, hyp) for hyp in both] for own, both in zip(sets, hyps, strict=True)]
    counts = [[WordErrors.between(*pair) for pair in both] for both in pairs]
    counts.append([*map(WordErrors.pooled, zip(*counts, strict=True))])
    steps = (align([(ref.split(), hyp.split()) for ref, hyp in both]) for both in pairs)
    p = matched_pairs((exact, auto) for exact, auto in steps).p
    cells = (f"{exact.wer:.1f} / {auto.wer:.1f}" for exact, auto in counts)
    return [Path(model).name, *cells, counts[-1][0].words, f"{p:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("manifest", type=Path, help="of the Fish Fillets NG's speech")
    add("tables", type=Path, help="the folder of speakers.csv")
    add("repository", type=Path, help="the archive's audio")
    add("models", nargs="+")
    add("--languages", nargs="+", choices=("nl", "en"), default=["nl", "en"])
    add("--words", type=int, default=1260, help="in each recording")
    add("--beside", choices=("float32", PEER), default="float32")
    add("--ngpu", type=int, choices=(0, 1), default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sets = list(recordings(args, Path(folder)))
        header = [f"{args.beside} / auto", *(own.audio.stem for own in sets), "All", "Words", "p"]
        for model in args.models:
            row = row_of(model, sets, args.beside, args.ngpu)
            print(ResultTable(header, [row]).markdown(), flush=True)


if __name__ == "__main__":
    main()
