"""Stage 13: how WER grows as the given place moves away from the true one."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np

from espnet_geo.files import read_json, write_json
from espnet_geo.formats import kaldi
from espnet_geo.geo.area import area_around, read_boundary
from espnet_geo.geo.places import distances_km
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.planning import model_with, study_file, study_steps
from espnet_geo.recipe.systems import SYSTEMS, hyp_file, search_of
from espnet_geo.reports.document import Document
from espnet_geo.reports.figures import COLOURS, GREY, MARKERS
from espnet_geo.reports.table import Cell, ResultTable, markdown_text
from espnet_geo.scoring.evaluation import EvaluationSet, rate
from espnet_geo.scoring.tables import ORACLE
from espnet_geo.workflow import Job, Step

DEFAULT_MARGIN_KM = 10

log = logging.getLogger(__name__)


def plan(run: Experiment) -> Iterator[Step]:
    settings = search_of(run, SYSTEMS[ORACLE]) | {
        "radii_km": run.config.studies.radii_km,
        "seed": run.config.seed,
    }
    area = run.boundary or run.data / "all" / "utt2coords"
    inputs = [*model_with(run, "gloria"), area, hyp_file(run, ORACLE)]
    return study_steps(run, "perturbation", settings, inputs, _measure, _write_section)


def _measure(run: Experiment, job: Job) -> None:
    from espnet_geo.geo.perturb import UnreachableError, perturb  # scipy is slow to import
    from espnet_geo.recipe.decoding import Decoder

    decoder = Decoder.of(run, job, SYSTEMS[ORACLE])
    utterances, results = kaldi.read_directory(run.evaluated), study_file(run, "perturbation")
    ids, true = [u.id for u in utterances], [u.known_place for u in utterances]
    if run.boundary:
        area = read_boundary(run.boundary)
    else:
        area = area_around(kaldi.places_in(run.data / "all"), DEFAULT_MARGIN_KM)
    sweep = []
    for km in run.config.studies.radii_km:
        try:
            moved = perturb(true, km, area, run.config.seed)
        except UnreachableError as error:
            log.warning(f"  {km:g} km is unreachable: {error}")
            sweep.append({"km": km, "unreachable": str(error)})
            continue
        places = dict(zip(ids, moved, strict=True))
        decoded = decoder.decode(f"perturbed_{km:g}km", utterances, places)
        texts = {key: result.text for key, result in decoded.items()}
        kaldi.write_table(results.parent / f"text.{km:g}", texts)
        kaldi.write_table(results.parent / f"coords.{km:g}", places)
        sweep.append({"km": km, "mean_km": float(distances_km(true, moved).mean())})
    write_json(results, {"sweep": sweep, "boundary": run.boundary and run.boundary.name})


def _write_section(page: Document, run: Experiment, test: EvaluationSet) -> None:
    study = read_json(results := study_file(run, "perturbation"))
    oracle = test.score(hyp_file(run, ORACLE))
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
            more = test.score(results.parent / f"text.{step['km']:g}").errors - oracle.errors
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
    caption = "WER against the displacement of the place"
    with page.figure("perturbation", caption, 8.5, 4.5) as drawn:
        axes = drawn.add_subplot(title="GLoRIA at a wrong place", xticks=km.round(1))
        lines = axes.plot(km, pooled, color="black", linewidth=2.5, zorder=3)
        for changes, colour, marker in zip(regions, COLOURS, MARKERS, strict=False):
            lines += axes.plot(km, changes, color=colour, marker=marker, markersize=4, linewidth=1)
        for changes in regions[len(COLOURS) :]:
            axes.plot(km, changes, color=GREY, linewidth=0.5)
        axes.axhline(0, color=GREY, linewidth=0.5)
        axes.set(xlabel="Mean displacement (km)", ylabel="Change in WER (points)")
        drawn.legend(lines, names[: len(lines)], loc="outside right upper")
