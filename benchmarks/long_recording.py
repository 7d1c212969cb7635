"""`transcribe` on an hour of 48 kHz stereo, joined from the demo's test speech.

The hour has 42 speakers from as many places. With an RTTM of their turns it is set beside ready-cut
speech pooled by speaker. Without one, speakers who share a synthetic voice get one place.
"""

import argparse
import json
import tempfile
from collections.abc import Iterable, Sequence
from itertools import cycle, groupby, islice
from pathlib import Path

import numpy as np
import soundfile
import soxr

import espnet_geo
from benchmarks.measure import run_command, seconds_taken
from espnet_geo.audio.waveform import SAMPLE_RATE
from espnet_geo.corpus.speech import waveforms
from espnet_geo.formats import kaldi
from espnet_geo.formats.utterance import Utterance
from espnet_geo.normalisers import NORMALISERS
from espnet_geo.scoring.word_errors import WordErrors
from espnet_geo.transcription.options import TranscribeOptions
from espnet_geo.transcription.transcriber import Transcriber


def write_joined(path: Path, pieces: Iterable[np.ndarray]) -> None:
    with soundfile.SoundFile(path, "w", 48_000, 2) as sound:
        for piece in pieces:
            sound.write(soxr.resample(piece, SAMPLE_RATE, 48_000)[:, None] * [1.0, 0.8])


def wer(utterances: Iterable[str], heard: Iterable[str]) -> str:
    """Of the recording as one text."""
    texts = (NORMALISERS["gcnd"](" ".join(parts)) for parts in (utterances, heard))
    return f"{WordErrors.between(*texts).wer:.1f}%"


def transcribed(output: Path) -> list[str]:
    return [segment["text"] for segment in json.loads(output.read_text())["segments"]]


def write_turns(path: Path, utterances: Sequence[Utterance]) -> None:
    lines, start = [], 0.0
    for speaker, own in groupby(utterances, lambda utterance: utterance.speaker):
        seconds = sum(utterance.seconds for utterance in own)
        lines.append(f"SPEAKER 60 1 {start} {seconds} <NA> <NA> {speaker} <NA> <NA>\n")
        start += seconds
    path.write_text("".join(lines))


def run(work: Path, folder: Path) -> None:
    model, test = work / "exp/demo/model", kaldi.read_directory(work / "data/demo/test")
    utterances, speech = zip(*islice(cycle(waveforms(test, SAMPLE_RATE)), 360), strict=True)
    texts = [utterance.text for utterance in utterances]
    for minutes in (6, 60):
        write_joined(audio := folder / f"{minutes}.wav", speech[: 6 * minutes])
        cost = run_command("transcribe", audio, "--model", model, "--output_dir", folder / "vad")
        print(f"{minutes} minutes: {cost.seconds:.1f} s, {cost.peak_gb:.2f} GB")

    recognizer = espnet_geo.load(model, head="distribution")
    transcriber = Transcriber(recognizer, TranscribeOptions())
    with transcriber.opened(audio, folder) as sounds:
        segments = transcriber.cut(sounds, None)
        first_pass = seconds_taken(lambda: transcriber.locate(sounds, segments))
    print(f"First pass: {first_pass:.2f} s, or {first_pass / cost.seconds:.1%}")

    found = json.loads((folder / "vad/60.json").read_text())
    voices = len({segment["speaker"] for segment in found["segments"]})
    print(f"No turns, {voices} voices: WER {wer(texts, transcribed(folder / 'vad/60.json'))}")

    write_turns(audio.with_suffix(".rttm"), utterances)
    [interview] = espnet_geo.transcribe(audio, recognizer, folder / "turns").interviews
    cut = recognizer.transcribe_all(speech, SAMPLE_RATE, speakers=[u.speaker for u in utterances])
    ours = wer(texts, [interview.text])
    print(f"Turns of a minute: WER {ours}; ready-cut {wer(texts, (t.text for t in cut))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_dir", type=Path, help="after the demo")
    with tempfile.TemporaryDirectory() as folder:
        run(parser.parse_args().work_dir, Path(folder))


if __name__ == "__main__":
    main()
