"""Stage 12: what the first pass adds to the time of decoding."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import median
from typing import TYPE_CHECKING, Any

import numpy as np

from espnet_geo.files import read_json, write_json
from espnet_geo.formats import kaldi
from espnet_geo.formats.utterance import Utterance
from espnet_geo.grouping import leading
from espnet_geo.nn.heads import NEURAL_HEADS
from espnet_geo.progress import progress
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.planning import model_with, study_file, study_steps
from espnet_geo.recipe.systems import search_of
from espnet_geo.reports.document import Document
from espnet_geo.reports.table import Cell, ResultTable, interval_text
from espnet_geo.scoring.evaluation import EvaluationSet
from espnet_geo.workflow import Job, Step, Where

if TYPE_CHECKING:
    from espnet_geo.backbones.base import Backbone

TIMED_SECONDS, TIMINGS = 300, 5


def plan(run: Experiment) -> Iterator[Step]:
    model = model_with(run, "gloria", *NEURAL_HEADS)
    steps = study_steps(
        run, "cost", search_of(run) | {"runs": TIMINGS}, model, _measure, _write_section
    )
    yield replace(next(steps), where=Where.DEVICE_JOB)
    yield from steps


def timed_speech(run: Experiment, backbone: "Backbone") -> tuple[list[Utterance], list[np.ndarray]]:
    utterances = kaldi.read_directory(run.evaluated)
    read = list(backbone.inputs(leading(utterances, lambda u: u.seconds, TIMED_SECONDS)))
    return [utterance for utterance, _ in read], [speech for _, speech in read]


def time_modes(
    job: Job, timed: Sequence[Utterance], modes: Mapping[str, Callable[[], Iterable[object]]]
) -> dict[str, Any]:
    """Each mode of decoding in turn, several times, on the same speech from memory."""
    import torch

    times: dict[str, list[float]] = {name: [] for name in modes}
    for name in progress("timing", list(modes) * TIMINGS):
        started = time.perf_counter()
        list(modes[name]())
        times[name].append(time.perf_counter() - started)
    return {
        "speech_seconds": sum(utterance.seconds for utterance in timed),
        "device": job.device if job.ngpu else f"{torch.get_num_threads()} CPU threads",
        "runs": times,
    }


def range_text(runs: Sequence[float]) -> str:
    return f"({min(runs):.2f}, {max(runs):.2f})"


def _measure(run: Experiment, job: Job) -> None:
    from espnet_geo.decoding.locator import Location
    from espnet_geo.decoding.recognizer import Recognizer
    from espnet_geo.recipe.decoding import assemble

    bundle = assemble(run, map(run.part, ("gloria", *NEURAL_HEADS))).to(job.device)
    timed, speech = timed_speech(run, bundle.backbone)

    # At the predicted places the search is the same, so only the first pass differs.
    found = dict(Recognizer(bundle, "crh").decode(speech))
    given = [(place := found[n].place) and Location(place) for n in range(len(found))]
    modes = {"one pass": partial(Recognizer(bundle).decode, speech, given)}
    modes |= {head: partial(Recognizer(bundle, head).decode, speech) for head in NEURAL_HEADS}
    write_json(study_file(run, "cost"), time_modes(job, timed, modes))


def extra_time(runs: Sequence[float], single: Sequence[float]) -> list[Cell]:
    """In percent, and its range over the turns. There is no figure unless every turn shows it."""
    extras = [100 * (two / one - 1) for two, one in zip(runs, single, strict=True)]
    return [median(extras) if min(extras) > 0 else None, interval_text((min(extras), max(extras)))]


def _write_section(page: Document, run: Experiment, _: EvaluationSet) -> None:
    cost = read_json(study_file(run, "cost"))
    single, speech = cost["runs"]["one pass"], cost["speech_seconds"]
    rows: list[list[Cell]] = []
    for mode, runs in cost["runs"].items():
        title, extra = "One pass, place given", list[Cell]([None, None])
        if mode in NEURAL_HEADS:
            title, extra = f"Two passes, {NEURAL_HEADS[mode].title}", extra_time(runs, single)
        seconds = median(runs)
        rows.append([title, f"{seconds:.2f}", range_text(runs), f"{seconds / speech:.4f}", *extra])
    page.say(
        "## Time of the first pass",
        f"Decoding {speech:.0f} s of speech on {cost['device']}, as the median of {TIMINGS} turns. "
        "An extra time is left out if it is lost in their spread, as on a busy machine.",
    )
    header = ["Decoding", "Seconds", "Range", "Real-time factor", "Extra %", "Range of extra %"]
    page.table("cost", ResultTable(header, rows))
