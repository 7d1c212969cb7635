"""Several runs on one test set, side by side."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, Self

import numpy as np

from espnet_geo.errors import InputError
from espnet_geo.files import read_json, write_text
from espnet_geo.grouping import flattened
from espnet_geo.reports.table import Cell, ResultTable, interval_text, markdown_text
from espnet_geo.scoring.evaluation import rate
from espnet_geo.scoring.significance import bootstrap_interval

SCORES = "scores.json"


@dataclass(frozen=True)
class Scores:
    """What a run keeps for later comparison. Counts are by speaker."""

    test_set: str  # its fingerprint
    note: str
    settings: dict[str, Any]
    words: list[int]
    errors: dict[str, list[int]]  # by system

    def write(self, results: Path) -> None:
        write_text(results / SCORES, json.dumps(asdict(self), ensure_ascii=False))

    @classmethod
    def read(cls, exp: Path) -> Self:
        if not (path := exp / "results" / SCORES).is_file():
            raise InputError(f"{exp}: has no results/{SCORES}; give an exp/NAME that was scored")
        try:
            return cls(**read_json(path))
        except TypeError as error:
            raise InputError(f"{path}: is damaged; delete it, and score that run again") from error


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


def compare(folders: Sequence[Path], output_dir: Path | None = None) -> str:
    """The page, as Markdown. `output_dir` gets it too, with its tables as CSV."""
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
    for system in systems:
        having = {name: run for name, run in runs.items() if system in run.errors}
        errors = {name: np.array(run.errors[system]) for name, run in having.items()}
        own = {name: rate(counts, words) or 0.0 for name, counts in errors.items()}
        spread = stdev(own.values()) if len(own) > 1 else None
        rates.append([system, *map(own.get, runs), fmean(own.values()), spread])
        for name in (name for name, _ in others if {name, first_name} <= errors.keys()):
            more = errors[name] - errors[first_name]
            interval = interval_text(bootstrap_interval(more, words))
            differences.append([system, name, rate(more, words), interval])

    tables = {
        "settings": ("Settings that differ:", ResultTable(["Setting", *runs], differing)),
        "wer": (
            f"WER in percent, pooled over {words.sum():,} words:",
            ResultTable(["System", *runs, "Mean", "Standard deviation"], rates),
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
            write_text(output_dir / f"comparison_{name}.csv", table.csv())
    return page
