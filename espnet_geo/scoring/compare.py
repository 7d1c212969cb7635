"""Several runs on one test set, side by side."""

import os
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev

import numpy as np

from espnet_geo.errors import InputError
from espnet_geo.files import write_text
from espnet_geo.grouping import flattened, group_by
from espnet_geo.reports.table import Cell, ResultTable, interval_text, markdown_text
from espnet_geo.scoring.evaluation import rate
from espnet_geo.scoring.scores import Scores
from espnet_geo.scoring.significance import bootstrap_interval


def _read_all(folders: Sequence[Path]) -> dict[str, Scores]:
    if len(set(folders)) < max(2, len(folders)):
        raise InputError("give two or more exp/NAME folders, each once")
    distinct = len({folder.name for folder in folders}) == len(folders)
    shared = os.path.commonpath(folders)
    runs = {f.name if distinct else os.path.relpath(f, shared): Scores.read(f) for f in folders}
    first = next(iter(runs.values()))
    for folder, run in zip(folders, runs.values(), strict=True):
        if run.test_set != first.test_set:
            raise InputError(
                f"{folders[0]} ({sum(first.words):,} words) and {folder} ({sum(run.words):,}) have "
                "different test sets; run both with one corpus, normaliser and --data_seed"
            )
    return runs


def _seed_groups(runs: dict[str, Scores]) -> dict[str, list[str]]:
    """The runs that differ only in their seed, by what their columns' titles end with."""
    once = {(run.setup, str(run.settings)): name for name, run in reversed(runs.items())}
    names = (name for name in runs if name in once.values())
    groups = [own for own in group_by(names, lambda n: runs[n].setup).values() if len(own) > 1]
    return {"" if len(own) == len(runs) else f" of {', '.join(own)}": own for own in groups}


def compare(folders: Sequence[Path], output_dir: Path | None = None) -> str:
    """The page, as Markdown. `output_dir` gets it too, with its tables as CSV and LaTeX."""
    runs = _read_all(folders)
    (first_name, first), *others = runs.items()
    words = np.array(first.words)
    systems = list(dict.fromkeys(system for run in runs.values() for system in run.errors))

    settings = [flattened(run.settings) for run in runs.values()]
    keys = dict.fromkeys(key for own in settings for key in own)
    values = {key: [str(own[key]) if key in own else None for own in settings] for key in keys}
    differing: list[list[Cell]] = [[key, *own] for key, own in values.items() if len(set(own)) > 1]
    rates: list[list[Cell]] = []
    differences: list[list[Cell]] = []
    groups = _seed_groups(runs)
    for system in systems:
        having = {name: run for name, run in runs.items() if system in run.errors}
        errors = {name: np.array(run.errors[system]) for name, run in having.items()}
        own = {name: rate(counts, words) or 0.0 for name, counts in errors.items()}
        rates.append([system, *map(own.get, runs)])
        for group in groups.values():
            wers = [own[name] for name in group if name in own]
            rates[-1] += [fmean(wers), stdev(wers)] if len(wers) > 1 else [None, None]
        for name in (name for name, _ in others if {name, first_name} <= errors.keys()):
            more = errors[name] - errors[first_name]
            interval = interval_text(bootstrap_interval(more, words))
            differences.append([system, name, rate(more, words), interval])

    over_seeds = [title + end for end in groups for title in ("Mean", "Standard deviation")]
    tables = {
        "settings": ("Settings that differ:", ResultTable(["Setting", *runs], differing)),
        "wer": (
            f"WER in percent, pooled over {words.sum():,} words. "
            "Means are only over runs that differ in nothing but their seed.",
            ResultTable(["System", *runs, *over_seeds], rates),
        ),
        "differences": (
            f"Against {markdown_text(first_name)}, in points, with speakers resampled in pairs:",
            ResultTable(["System", "Run", "Difference", "95% interval"], differences),
        ),
    }
    notes = dict.fromkeys(markdown_text(run.note) + "\n" for run in runs.values())
    shown = (f"{title}\n\n{table.markdown()}" for title, table in tables.values() if table.rows)
    page = "\n".join([*notes, *shown])
    if output_dir:
        write_text(output_dir / "COMPARISON.md", page)
        for name, (_, table) in tables.items():
            table.write(output_dir, f"comparison_{name}")
    return page
