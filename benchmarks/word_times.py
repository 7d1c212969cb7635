"""Word starts on real accented English, against the Montreal Forced Aligner's.

`align` gets the readers joined into one recording, with one plain text. `transcribe` and
faster-whisper get each reader, and are compared on the words that both have right.
"""

import argparse
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile
from rapidfuzz.distance import Levenshtein

import espnet_geo
from benchmarks.accents import samples_of, shuffled_readers
from espnet_geo.audio.waveform import SAMPLE_RATE
from espnet_geo.formats.annotation import Word
from espnet_geo.hub import model_folder
from espnet_geo.normalisers import LETTERS, NORMALISERS
from local.accents import Reader

TOLERANCE_SECONDS = 0.1005  # the times are rounded
FIRST_UNTUNED = 100


def share_close(errors: Sequence[float]) -> str:
    misses = np.abs(errors)
    close, median = 100 * np.mean(misses <= TOLERANCE_SECONDS), 1000 * np.median(misses)
    return f"{close:.1f}% of {len(errors):,} within 100 ms, median {median:.0f} ms"


def aligned(model: str, readers: Sequence[Reader], work: Path) -> None:
    starts = []
    with soundfile.SoundFile(audio := work / "all.wav", "w", SAMPLE_RATE, 1) as joined:
        for reader in readers:
            starts += [joined.frames / SAMPLE_RATE + word.start for word in reader.words]
            joined.write(samples_of(reader).clip(-1, 1))
    lines = (" ".join(word.text for word in reader.words) for reader in readers)
    audio.with_suffix(".txt").write_text("\n".join(lines))
    started = time.perf_counter()
    [own] = espnet_geo.align(audio, model, work / "aligned", dtype="bfloat16").interviews
    words = [word for segment in own.segments for _, word in segment.all_words()]
    errors = [word.start - at if word else np.inf for word, at in zip(words, starts, strict=True)]
    seconds = time.perf_counter() - started
    print(f"align, {own.seconds / 60:.0f} minutes in {seconds:.0f} s: {share_close(errors)}")
    print(f"{words.count(None)} words got no time, and count as wrong")


def _errors(reader: Reader, words: Sequence[Word]) -> dict[int, float]:
    """Of the start of each word that was heard right."""
    ref, hyp = [w.text for w in reader.words], [NORMALISERS[LETTERS](w.text) for w in words]
    return {
        block.a + n: words[block.b + n].start - reader.words[block.a + n].start
        for block in Levenshtein.opcodes(ref, hyp).as_matching_blocks()
        for n in range(block.size)
    }


def transcribed(model: str, readers: Sequence[Reader], work: Path) -> None:
    from ctranslate2.converters import TransformersConverter
    from faster_whisper import WhisperModel

    converter = TransformersConverter(str(model_folder(model)), copy_files=["tokenizer.json"])
    peer = WhisperModel(converter.convert(str(work / "converted")), "cpu", compute_type="int8")
    ours, errors = espnet_geo.load(model, dtype="bfloat16", language="en"), []
    for reader in readers:
        [own] = espnet_geo.transcribe(reader.audio, ours, work / reader.name).interviews
        found, _ = peer.transcribe(samples_of(reader), "en", beam_size=1, word_timestamps=True)
        theirs = [Word(w.word, w.start, w.end, 1) for segment in found for w in segment.words]
        one, other = (
            _errors(reader, [w for s in own.segments for w in s.words]),
            _errors(reader, theirs),
        )
        errors += [(one[number], other[number]) for number in one.keys() & other.keys()]
    for name, column in zip(
        ("transcribe", "faster-whisper"), zip(*errors, strict=True), strict=True
    ):
        print(f"{name}: {share_close(column)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=("align", "transcribe"))
    parser.add_argument("tables", type=Path, help="the folder of speakers.csv and word_times.tsv")
    parser.add_argument("repository", type=Path, help="the audio")
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--readers", type=int, default=30)
    args = parser.parse_args()
    readers = shuffled_readers(args.tables, args.repository)[FIRST_UNTUNED:][: args.readers]
    with tempfile.TemporaryDirectory() as work:
        (aligned if args.job == "align" else transcribed)(args.model, readers, Path(work))


if __name__ == "__main__":
    main()
