"""Joins one speaker's short turns into inputs of about a chosen length.

Whole turns are spliced, so every word keeps its sound, and what lay between them is left out.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from espnet_geo.audio.waveform import SAMPLE_RATE, as_pcm, wav_writer
from espnet_geo.corpus.speech import load_features, store_features, waveforms
from espnet_geo.errors import InputError
from espnet_geo.files import replacing
from espnet_geo.formats.utterance import Utterance
from espnet_geo.grouping import group_by
from espnet_geo.parallel import map_all

SHORTEST, LONGEST = 3.0, 60.0

Run = list[Utterance]


def check_length(seconds: float) -> None:
    if seconds and not SHORTEST <= seconds <= LONGEST:
        raise InputError(f"join_seconds is {seconds:g}; give {SHORTEST:g} to {LONGEST:g}, or 0")


def plan_runs(turns: Sequence[Utterance], seconds: float, longest: float = LONGEST) -> list[Run]:
    """Cut one speaker's turns, in order, into runs that each come nearest to `seconds`."""
    runs: list[Run] = []
    lengths: list[float] = []
    for turn in turns:
        so_far, joined = (lengths[-1], lengths[-1] + turn.seconds) if runs else (0, np.inf)
        if joined <= longest and (so_far < SHORTEST or abs(joined - seconds) < seconds - so_far):
            runs[-1].append(turn)
            lengths[-1] = joined
        else:
            runs.append([turn])
            lengths.append(turn.seconds)
    # What is still too short goes with the nearest run that has room.
    for index in [index for index, length in enumerate(lengths) if length < SHORTEST]:
        window = range(max(0, index - 20), min(len(runs), index + 21))
        nearby = sorted(window, key=lambda i: abs(i - index))
        hosts = (i for i in nearby[1:] if runs[i] and lengths[i] + lengths[index] <= longest)
        if lengths[index] < SHORTEST and (host := next(hosts, None)) is not None:
            runs[host] = sorted(runs[host] + runs[index], key=_in_time)
            runs[index], lengths[host] = [], lengths[host] + lengths[index]
    return [run for run in runs if run]


def _in_time(turn: Utterance) -> tuple[str, float, str]:
    return turn.recording, turn.start, turn.id


class JoinedFile(NamedTuple):
    """One speaker's joined inputs from one recording, which go into one file in a row."""

    runs: list[Run]
    recording: str
    path: Path

    def write(self) -> list[Utterance]:
        inputs, first = [], self.runs[0][0]
        archive = self.path.with_suffix(".ark")
        with ExitStack() as files:

            def scratch(path: Path) -> Path:
                # Later stages go by the date, and a new one would cost them their training.
                return files.enter_context(replacing(path, unless_equal=True))

            if first.audio:
                wav = files.enter_context(wav_writer(scratch(self.path)))
                turns = [turn for run in self.runs for turn in run]
                # Runs are nearly in the order of the recordings, so few turns wait here.
                read, waiting = waveforms(turns, SAMPLE_RATE), {}
            if first.features:
                ark = files.enter_context(scratch(archive).open("wb"))
            for run in self.runs:
                text, seconds = " ".join(t.text for t in run), sum(t.seconds for t in run)
                joined = replace(run[0], text=text, start=0.0, end=seconds)
                if first.audio:
                    joined.start = wav.tell() / SAMPLE_RATE
                    for turn in run:
                        while turn.id not in waiting:
                            next_turn, samples = next(read)
                            waiting[next_turn.id] = samples
                        wav.writeframesraw(as_pcm(waiting.pop(turn.id)).tobytes())
                    joined.audio, joined.end = self.path, wav.tell() / SAMPLE_RATE
                    joined.recording = self.recording
                if first.features:
                    matrix = np.concatenate([load_features(turn.features) for turn in run])
                    joined.features = f"{archive}:{store_features(ark, joined.id, matrix)}"
                inputs.append(joined)
        return inputs


def join_turns(
    turns: Sequence[Utterance], seconds: float, folder: Path, nj: int = 1, longest: float = LONGEST
) -> tuple[list[Utterance], dict[str, str]]:
    """The inputs, and the turns of each. An input takes the id of its first turn."""
    inputs: list[Utterance] = []
    joined_files: list[JoinedFile] = []
    members: dict[str, str] = {}
    speakers = group_by(turns, lambda turn: (turn.speaker, turn.place, turn.region, turn.subset))
    for group in speakers.values():
        runs = plan_runs(sorted(group, key=_in_time), seconds, min(longest, LONGEST))
        members |= {run[0].id: " ".join(turn.id for turn in run) for run in runs}
        inputs += [run[0] for run in runs if len(run) == 1]
        spliced = (run for run in runs if len(run) > 1)
        for recording, own in group_by(spliced, lambda run: run[0].recording).items():
            number = len(joined_files) + 1
            path = folder.absolute() / f"joined{number}.wav"
            joined_files.append(JoinedFile(own, f"{recording}-joined{number}", path))
    for joined in map_all(JoinedFile.write, joined_files, nj, "joining"):
        inputs += joined
    return sorted(inputs, key=lambda utterance: utterance.id), members
