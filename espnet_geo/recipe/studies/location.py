"""Stage 12: location error by duration, maps of the predicted places, and the radius's coverage."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from espnet_geo.files import read_json, write_json
from espnet_geo.formats import kaldi
from espnet_geo.formats.utterance import Utterance
from espnet_geo.geo.places import Place, distances_km
from espnet_geo.grouping import group_by
from espnet_geo.nn.heads import NEURAL_HEADS
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.planning import model_with, study_file, study_steps
from espnet_geo.recipe.systems import map_of
from espnet_geo.reports.document import Document
from espnet_geo.reports.figures import COLOURS, GREY, MARKERS, legend_keys
from espnet_geo.reports.maps import Map
from espnet_geo.reports.table import Cell, ResultTable
from espnet_geo.scoring.evaluation import EvaluationSet
from espnet_geo.workflow import Job, Once, Step, map_shards

if TYPE_CHECKING:
    from espnet_geo.backbones.base import Backbone

SECONDS_PER_SPEAKER = 180


def plan(run: Experiment) -> Iterator[Step]:
    settings, model = {"durations": run.config.studies.durations}, model_with(run, *NEURAL_HEADS)
    return study_steps(run, "location", settings, model, _measure, _write_section)


def _stretches(
    utterances: Sequence[Utterance], seconds: float, backbone: "Backbone"
) -> Iterator[tuple[tuple[str, int], np.ndarray]]:
    """Cut each speaker's speech, in order, into whole stretches. Yields their pieces.

    A stretch is known by the speaker's first utterance and its own number.
    """
    _, sample = next(backbone.inputs(utterances[:1]))
    size = round(seconds * backbone.rate_of(sample))
    for group in group_by(utterances, lambda u: (u.speaker, u.place, u.region)).values():
        pieces, room, number = list[np.ndarray](), size, 0
        for _, speech in backbone.inputs(group):
            while len(speech) >= room and number < math.ceil(SECONDS_PER_SPEAKER / seconds):
                yield from (((group[0].id, number), piece) for piece in (*pieces, speech[:room]))
                pieces, speech, room, number = [], speech[room:], size, number + 1
            if number * seconds >= SECONDS_PER_SPEAKER:
                break
            pieces.append(speech)
            room -= len(speech)


def _measure(run: Experiment, job: Job) -> None:
    from espnet_geo.decoding.locator import Locator
    from espnet_geo.recipe.decoding import assemble

    bundle = Once(lambda: assemble(run, map(run.part, NEURAL_HEADS)).to(job.device))
    utterances = kaldi.read_directory(run.evaluated)

    def locate(_: int, cases: Sequence[tuple[str, float]]) -> Iterator[list[object]]:
        for head, seconds in cases:
            speech = _stretches(utterances, seconds, bundle().backbone)
            found = Locator(bundle(), head).pooled(speech, math.inf).items()
            yield [
                [head, seconds, key, *place, radius]
                for (key, _), (place, radius, *_) in found
                if place
            ]

    cases = list(product(NEURAL_HEADS, run.config.studies.durations))
    found = map_shards(job, "locating", locate, cases, most=1)
    write_json(study_file(run, "location"), {"stretches": [row for rows in found for row in rows]})


class Predictions(NamedTuple):
    """One head's results on the stretches of one duration."""

    utterances: np.ndarray  # for each stretch, the index of an utterance of its speaker
    true: list[Place]
    predicted: list[Place]
    errors_km: np.ndarray
    radii_km: np.ndarray  # NaN for a head without one


ByDuration = dict[float, Predictions]


def _gather(test: EvaluationSet, stretches: Iterable[Sequence[Any]]) -> dict[str, ByDuration]:
    index = {utterance.id: number for number, utterance in enumerate(test.utterances)}
    predictions: dict[str, ByDuration] = {}
    for (head, seconds), rows in group_by(stretches, lambda row: (row[0], row[1])).items():
        members = np.array([index[row[2]] for row in rows])
        true = [test.utterances[number].known_place for number in members]
        predicted, radii = [Place(*row[3:5]) for row in rows], np.array([r[5] for r in rows], float)
        found = Predictions(members, true, predicted, distances_km(true, predicted), radii)
        predictions.setdefault(head, {})[seconds] = found
    return predictions


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None


def _write_section(page: Document, run: Experiment, test: EvaluationSet) -> None:
    stretches = read_json(study_file(run, "location"))["stretches"]
    page.say("## Location")
    if not (predictions := _gather(test, stretches)):
        page.say("No speaker has enough speech for the shortest duration.")
        return
    page.say(
        "Each speaker's speech is cut into stretches of each duration, and every head hears the "
        "same ones. A speaker with less speech than a duration is absent from it. "
        "Mean great-circle error in km:"
    )
    rows: list[list[Cell]] = []
    detail: list[list[Cell]] = []
    for head, by_duration in predictions.items():
        for seconds, found in by_duration.items():
            errors = {name: found.errors_km[g[found.utterances]] for name, g in test.groups.items()}
            label = [NEURAL_HEADS[head].title, f"{seconds:g}"]
            rows.append([*label, len(found.true), *map(_mean, errors.values())])
            for name, km in errors.items():
                if len(km):
                    detail.append([*label, name, len(km), float(km.mean()), float(km.std())])
    page.table("location", ResultTable(["Head", "Seconds", "Stretches", *test.groups], rows))
    header = ["Head", "Seconds", "Group", "Stretches", "Mean km", "Standard deviation km"]
    page.csv("location_bands", ResultTable(header, detail))
    _draw_errors(
        page, detail, list(test.groups), [NEURAL_HEADS[head].title for head in predictions]
    )
    for head in ("crh", "distribution"):
        title, area = NEURAL_HEADS[head].title, map_of(run, test)
        _draw_maps(page, f"map_{head}", title, test, predictions[head], area)
    _write_coverage(page, test, predictions["distribution"])


def _write_coverage(page: Document, test: EvaluationSet, by_duration: ByDuration) -> None:
    def row(label: str, parts: Iterable[Predictions]) -> list[Cell]:
        columns = ((part.utterances, part.errors_km, part.radii_km) for part in parts)
        members, errors, radii = map(np.concatenate, zip(*columns, strict=True))
        held, inside = 100.0 * (errors <= radii), test.groups["Interpolation"][members]
        sides = ((int(side.sum()), _mean(held[side])) for side in (inside, ~inside))
        return [label, float(np.median(radii)), *(cell for side in sides for cell in side)]

    rows = [row(f"{seconds:g}", [found]) for seconds, found in by_duration.items()]
    page.say(
        "The distribution head gives a radius that is calibrated to hold 90% of true places on the "
        "dev set. How often it does here, inside the training area and outside it:"
    )
    header = ["Seconds", "Median radius km"]
    header += ["Inside", "Inside, held %", "Outside", "Outside, held %"]
    page.table("coverage", ResultTable(header, [*rows, row("All", by_duration.values())]))


def _draw_errors(
    page: Document, detail: Sequence[Sequence[Any]], groups: Sequence[str], heads: Sequence[str]
) -> None:
    with page.figure("location", "Location error by duration", 13, 3.6) as drawn:
        panels = dict(zip(groups, drawn.subplots(1, len(groups), sharey=True), strict=True))
        for (head, group), rows in group_by(detail, lambda row: (row[0], row[2])).items():
            seconds, mean, spread = np.array([[row[1], *row[4:]] for row in rows], float).T
            colour, marker = COLOURS[heads.index(head)], MARKERS[heads.index(head)]
            panels[group].plot(seconds, mean, color=colour, marker=marker, markersize=4)
            band = np.maximum(0, mean - spread), mean + spread
            if head == heads[0]:
                panels[group].fill_between(seconds, *band, color=colour, alpha=0.12, linewidth=0)
            else:
                panels[group].plot(seconds, np.transpose(band), ":", color=colour, linewidth=0.9)
            panels[group].set_xticks(seconds)
        for group, axes in panels.items():
            axes.set(title=group, xlabel="Speech heard (s)")
        panels[groups[0]].set(ylabel="Error (km): mean ± 1 standard deviation", ylim=(0, None))
        keys = {head: (MARKERS[n], COLOURS[n]) for n, head in enumerate(heads)}
        panels[groups[0]].legend(*legend_keys(keys), loc="upper right")


def _draw_maps(
    page: Document, name: str, title: str, test: EvaluationSet, by_duration: ByDuration, area: Map
) -> None:
    from matplotlib.collections import LineCollection

    regions = list(test.regions)
    colour_of = dict(zip(regions, COLOURS, strict=False)) if len(regions) <= len(COLOURS) else {}
    rows = math.ceil((len(by_duration) + 1) / 2)
    caption = f"{title}: true and predicted places"
    with page.figure(name, caption, 13, rows * (6 * area.shape + 0.7) + 0.3) as drawn:
        drawn.suptitle(caption)
        panels = list(drawn.subplots(rows, 2, squeeze=False).flat)
        for axes, (seconds, found) in zip(panels, by_duration.items(), strict=False):
            own_regions = (test.utterances[number].region for number in found.utterances)
            colours = [colour_of.get(region, COLOURS[0]) for region in own_regions]
            true, predicted = area.xy(found.true), area.xy(found.predicted)
            faint = min(0.6, 60 / len(colours))
            links = list(np.stack([true.T, predicted.T], axis=1))
            axes.add_collection(LineCollection(links, colors=colours, linewidths=0.6, alpha=faint))
            axes.scatter(*predicted, 9, colours, linewidths=0)
            axes.scatter(*true, 28, colours, marker="D", edgecolors="black", linewidths=0.6)
            axes.set_title(f"{seconds:g} s: mean error {found.errors_km.mean():.1f} km")
            area.draw(axes, most_names=14)
        for axes in panels[len(by_duration) :]:
            axes.axis("off")
        keys = {"True place": ("D", GREY), "Predicted place": (".", GREY)}
        keys |= {region: ("s", colour) for region, colour in colour_of.items()}
        panels[-1].legend(*legend_keys(keys), loc="center", ncols=2)
