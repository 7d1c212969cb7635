"""Each command and Python call in a new process, on ten seconds of speech and on three hours.

Whole recordings are the Dutch conversation, repeated, and go to Whisper with adapters and a head.
Cut utterances are the demo's test speech, and go to its bundle.
"""

import argparse
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path

import soundfile

from benchmarks import fillets
from benchmarks.corpus_forms import write_rows
from benchmarks.measure import Cost, run_command, run_python
from benchmarks.whisper_bundle import two_pass_bundle
from espnet_geo.audio.waveform import SAMPLE_RATE
from espnet_geo.corpus.speech import waveforms
from espnet_geo.formats import kaldi
from espnet_geo.reports.table import Cell, ResultTable

Timings = Iterator[tuple[str, Cost]]


def run_call(code: str, *arguments: object) -> Cost:
    return run_python("-c", f"import espnet_geo; from sys import argv; {code}", *arguments)


def on_a_recording(clips: Sequence[fillets.Clip], model: Path, work: Path) -> Timings:
    turns = fillets.write_conversation(audio := work / "talk.wav", clips)
    for command in ("transcribe", "locate", "align"):
        if command == "align":
            audio.with_suffix(".txt").write_text("\n".join(turn.text for turn in turns), "utf-8")
        yield command, run_command(command, audio, "--model", model, "--output_dir", work / command)
    yield "Recognizer.locate", run_call("espnet_geo.load(argv[1]).locate(argv[2])", model, audio)
    features = "import soundfile; espnet_geo.fbank_pitch(soundfile.read(argv[1], dtype='f')[0])"
    yield "fbank_pitch", run_call(features, audio)
    rows = [(audio, turn.text, turn.speaker, turn.start, turn.end) for turn in turns]
    write_rows(table := work / "talk.csv", [("audio", "text", "speaker", "start", "end"), *rows])
    yield "prepare", run_command("prepare", table, "--output_dir", work / "prepared")


def on_utterances(demo: Path, count: int, work: Path) -> Timings:
    model, test = demo / "exp/demo/model", kaldi.read_directory(demo / "data/demo/test")
    files, texts = {}, {}
    for number, (utterance, samples) in enumerate(
        islice(cycle(waveforms(test, SAMPLE_RATE)), count)
    ):
        key = f"u{number:05d}"
        files[key], texts[key] = work / f"{key}.wav", utterance.text
        soundfile.write(files[key], samples, SAMPLE_RATE)
    kaldi.write_table(work / "wav.scp", files)
    kaldi.write_table(work / "text", texts)
    flags = ["--model", model, "--two_pass", "--output_dir"]
    yield "decode", run_command("decode", "--data_dir", work, *flags, work / "decoded")
    speech = ["--data_path_and_name_and_type", f"{work}/wav.scp,speech,sound"]
    module = ["-m", "espnet_geo.bin.asr_inference"]
    yield "asr_inference", run_python(*module, *speech, *flags, work / "inferred")
    call = "espnet_geo.load(argv[1]).transcribe_all(argv[2:])"
    yield "Recognizer.transcribe_all", run_call(call, model, *files.values())
    hyp = work / "decoded/1best_recog/text"
    yield "score", run_command("score", "--ref", work / "text", "--hyp", hyp)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help="of the Fish Fillets NG's speech")
    parser.add_argument("demo", type=Path, help="a work folder, after the demo")
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--seconds", type=int, nargs="+", default=[10, 10800])
    args = parser.parse_args()
    clips, rows = fillets.read_levels(args.manifest)[1], dict[str, list[Cell]]()
    with tempfile.TemporaryDirectory() as name:
        two_pass_bundle(args.model).save(model := Path(name, "model"))
        for seconds in args.seconds:
            (work := Path(name, str(seconds))).mkdir()
            own = fillets.first_minutes(clips * (1 + seconds // 300), seconds / 60)
            timings = (
                on_a_recording(own, model, work),
                on_utterances(args.demo, seconds // 10, work),
            )
            for job, cost in (timing for part in timings for timing in part):
                print(
                    f"{job}, {seconds} s: {cost.seconds:.1f} s, {cost.peak_gb:.2f} GB", flush=True
                )
                rows.setdefault(job, [job]).extend([cost.seconds, f"{cost.peak_gb:.2f}"])
        place = ["--place", 51, 4, "--output_dir", Path(name, "exported")]
        print(f"export: {run_command('export', '--model', model, *place).seconds:.1f} s")
        twin = shutil.copytree(exp := args.demo / "exp/demo", Path(name, "exp/twin"))
        print(f"compare: {run_command('compare', exp, twin).seconds:.1f} s")
    header = [f"{seconds} s: {unit}" for seconds in args.seconds for unit in ("seconds", "GB")]
    print(ResultTable(["Job", *header], list(rows.values())).markdown())


if __name__ == "__main__":
    main()
