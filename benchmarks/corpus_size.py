"""Time and memory of stages 1 and 2 on an invented corpus of GCND's size, in each form.

Audio is silent 16 kHz WAV in sparse files, so none is converted, and turns are not joined.
Run it as `python -m benchmarks.corpus_size`.
"""

import argparse
import shutil
import struct
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from random import Random

from benchmarks import corpus_forms as forms
from benchmarks.measure import Cost, run_command
from espnet_geo.corpus.demo.lexicon import LEXICON
from espnet_geo.formats import kaldi
from espnet_geo.formats.utterance import Utterance
from espnet_geo.geo.places import Place

TURNS_PER_RECORDING = 715
TURN_SECONDS = 3
# With this on each word a segment takes 10 kB, as in the exporter's sample.
WORD_DETAIL = (
    '<pos class="N(soort,ev,basis,zijd,stan)" head="N">'
    + '\n        <feat class="basis" subset="graad"/>' * 4
    + '</pos><lemma class="lemma"/><wref id="w.12345.6"/>'
    + '\n <node begin="1" end="2" id="3" rel="hd" pt="n" lemma="lemma" word="woord" pos="noun"'
    ' postag="N(soort,ev,basis,zijd,stan)" frame="noun(de,count,sg)" root="woord" sense="woord"'
    ' lcat="np" gen="de" num="sg" ntype="soort" getal="ev" graad="basis"/>' * 2
)


def invent(recordings: int, audio: Path) -> list[Utterance]:
    rng, words, turns = Random(0), list(LEXICON), []
    for number in range(recordings):
        name, place = f"K{number:04d}p_1", Place(rng.uniform(50.7, 51.4), rng.uniform(2.4, 5.8))
        for index in range(TURNS_PER_RECORDING):
            start, speaker = TURN_SECONDS * index, f"{name}_{rng.randrange(3)}"
            text = " ".join(rng.choices(words, k=11))
            turn = Utterance(f"{speaker}-{index:04d}", name, audio / f"{name}.wav", start)
            turn.end, turn.text, turn.speaker = start + 2.5, text, speaker
            turn.place, turn.place_name, turn.region = place, f"K{number}", f"region {number % 7}"
            turns.append(turn)
    return turns


def silence(_: Utterance, path: Path) -> None:
    size = 2 * 16000 * TURN_SECONDS * TURNS_PER_RECORDING
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".wav").open("wb") as file:
        header = (b"RIFF", size + 36, b"WAVEfmt ", 16, 1, 1, 16000, 32000, 2, 16, b"data", size)
        file.write(struct.pack("<4sI8sIHHIIHH4sI", *header))
        file.truncate(size + 44)


def write_kaldi(folder: Path, turns: list[Utterance]) -> Path:
    for turn in turns[::TURNS_PER_RECORDING]:
        silence(turn, folder / f"{turn.recording}.wav")
    kaldi.write_directory(folder, turns)
    return folder


WRITERS: dict[str, Callable[[Path, list[Utterance]], Path]] = {
    "gcnd": partial(forms.write_gcnd, put_audio=silence, word_detail=WORD_DETAIL),
    "elan": partial(forms.write_elan, put_audio=silence),
    "textgrid": partial(forms.write_textgrids, put_audio=silence),
    "csv": lambda folder, turns: forms.write_manifest(folder / "m.csv", turns, silence),
    "xlsx": lambda folder, turns: forms.write_manifest(folder / "m.xlsx", turns, silence),
    "kaldi": write_kaldi,
}


def measure(corpus: Path, work: Path) -> Cost:
    work.mkdir()
    config = work / "conf.yaml"
    config.write_text("{extends: demo, join_seconds: 0, demo: {standard_recordings: 2}}")
    flags = ["--corpus", corpus, "--work_dir", work, "--config", config]
    return run_command("run", "--stop_stage", 2, *flags)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recordings", type=int, nargs="+", default=[70, 700])
    parser.add_argument("--forms", nargs="+", choices=WRITERS, default=list(WRITERS))
    args = parser.parse_args()
    print("| Form | Turns | Seconds | Peak GB |\n|---|---:|---:|---:|")
    for form in args.forms:
        for recordings in args.recordings:
            folder = Path(tempfile.mkdtemp())
            WRITERS[form](folder / "corpus", invent(recordings, folder / "corpus"))
            corpus = next((folder / "corpus").glob("m.*"), folder / "corpus")
            seconds, peak, _ = measure(corpus, folder / "work")
            turns = recordings * TURNS_PER_RECORDING
            print(f"| {form} | {turns:,} | {seconds:.1f} | {peak:.2f} |", flush=True)
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
