"""How WER grows as the given place moves away from the true one."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from espnet_geo.reports.document import Document
from espnet_geo.reports.figures import COLOURS, GREY, MARKERS
from espnet_geo.reports.table import Cell, ResultTable, markdown_text
from espnet_geo.scoring.evaluation import EvaluationSet, Scored, rate


def write_perturbation(
    page: Document, test: EvaluationSet, oracle: Scored, folder: Path, study: Mapping[str, Any]
) -> None:
    area = markdown_text(study["boundary"] or "the area around the corpus's places")
    page.say(
        "## Perturbation",
        f"Each utterance's true place is moved at random, staying inside {area}. "
        "GLoRIA's change in WER, in points:",
    )
    groups = [("All, pooled", test.groups["All"]), *test.regions.items()]
    rows: list[list[Cell]] = []
    for step in study["sweep"]:
        changes: Sequence[Cell] = [None] * len(groups)
        if "mean_km" in step:
            more = test.score(folder / f"text.{step['km']:g}").errors - oracle.errors
            changes = [rate(more[group], test.words[group]) for _, group in groups]
        rows.append([f"{step['km']:g}", step.get("mean_km"), *changes])
    names = [name for name, _ in groups]
    page.table("perturbation", ResultTable(["Target km", "Mean km", *names], rows))
    for step in (step for step in study["sweep"] if "unreachable" in step):
        page.say(f"{step['km']:g} km is unreachable: {step['unreachable']}.")
    if reached := [row[1:] for row in rows if row[1] is not None]:
        _draw(page, names, np.array([[0] * len(reached[0]), *reached], float))


def _draw(page: Document, names: Sequence[str], values: np.ndarray) -> None:
    km, pooled, *regions = values[values[:, 0].argsort()].T
    with page.figure(
        "perturbation", "WER against the displacement of the place", 8.5, 4.5
    ) as drawn:
        axes = drawn.add_subplot(title="GLoRIA at a wrong place", xticks=km.round(1))
        lines = axes.plot(km, pooled, color="black", linewidth=2.5, zorder=3)
        for changes, colour, marker in zip(regions, COLOURS, MARKERS, strict=False):
            lines += axes.plot(km, changes, color=colour, marker=marker, markersize=4, linewidth=1)
        for changes in regions[len(COLOURS) :]:
            axes.plot(km, changes, color=GREY, linewidth=0.5)
        axes.axhline(0, color=GREY, linewidth=0.5)
        axes.set(xlabel="Mean displacement (km)", ylabel="Change in WER (points)")
        drawn.legend(lines, names[: len(lines)], loc="outside right upper")
