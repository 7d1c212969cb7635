"""The systems against the best control, over one seed or several."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev

import numpy as np

from espnet_geo.reports.document import Document
from espnet_geo.reports.table import Cell, ResultTable, interval_text, p_text
from espnet_geo.scoring.scores import Scores
from espnet_geo.scoring.significance import POWER, Difference, crossed_test

PAPER_MARGIN = 0.086  # the share of LoRA's errors that Predict-Then-Adapt's paper saves


def _wers(runs: Sequence[Scores], system: str) -> list[float]:
    return [100 * sum(run.errors[system]) / max(1, sum(run.words)) for run in runs]


def _against(runs: Sequence[Scores], system: str, control: str) -> Difference | None:
    more = np.array([np.subtract(run.errors[system], run.errors[control]) for run in runs])
    return crossed_test(more, np.array(runs[0].words))


def best_control(runs: Sequence[Scores]) -> str:
    """On the set that is reported, which favours the controls."""
    return min(runs[0].controls, key=lambda system: fmean(_wers(runs, system)))


def write_seeds(page: Document, by_seed: Mapping[int, Scores]) -> None:
    runs = list(by_seed.values())
    control, rows = best_control(runs), []
    for system in (name for name in runs[0].errors if all(name in run.errors for run in runs)):
        wers, gain = _wers(runs, system), _against(runs, system, control)
        row: list[Cell] = [system, *wers, fmean(wers), stdev(wers), None, None, None]
        if gain and system != control:
            row[-3:] = gain.points, interval_text(gain.interval), p_text(gain.p)
        rows.append(row)
    seeds = (f"Seed {seed}" for seed in by_seed)
    header = ["System", *seeds, "Mean", "Standard deviation", "Difference", "95% interval", "p"]
    page.table("seeds", ResultTable(header, rows))
    page.say(
        f"Differences are in points, from the best system that uses no place: {control}.\n"
        "Their t test takes both the speakers and the seeds as drawn at random."
    )


def _margin(runs: Sequence[Scores], system: str) -> list[Cell]:
    control = best_control(runs)
    ours, theirs = (fmean(_wers(runs, own)) for own in (system, control))
    fewer = 100 * (1 - ours / theirs) if theirs else None
    row: list[Cell] = [system, ours, control, theirs, fewer, None, None, None]
    if (gain := _against(runs, system, control)) and theirs:
        needed = len(runs[0].words) * gain.times_the_speakers(PAPER_MARGIN * theirs)
        row[-3:] = interval_text(gain.interval), p_text(gain.p), math.ceil(needed) or None
    return row


def write_margin(page: Document, name: str, runs: Sequence[Scores]) -> None:
    """The claim that the paper makes, for the system that did best on dev."""
    first = runs[0]
    ranked = sorted(first.contenders, key=lambda own: fmean(run.contenders[own] for run in runs))
    alone = next(system for system in ranked if system not in first.pooled)
    page.say(
        "Against the best control: of the systems that predict the place, the best on dev, and the "
        "best that hears each utterance alone.\n"
        f"The speakers needed would show the paper's margin of {PAPER_MARGIN:.1%} in "
        f"{POWER:.0%} of experiments, if seeds made no difference."
    )
    header = ["System", "WER", "Control", "Its WER", "Fewer errors %"]
    header += ["Difference, 95% interval", "p", "Speakers needed"]
    rows = [_margin(runs, system) for system in dict.fromkeys([ranked[0], alone])]
    page.table(name, ResultTable(header, rows))
