"""Stage 10: how the heads did on held-out places, and the chosen one on the test speakers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from espnet_geo.audio.level import at_usual_level
from espnet_geo.corpus.choose_split import held_out_by
from espnet_geo.corpus.split import Unit, refuse_leaks
from espnet_geo.files import read_json
from espnet_geo.formats import kaldi
from espnet_geo.formats.utterance import Utterance
from espnet_geo.geo.area import read_boundary, support_of
from espnet_geo.geo.places import Place, distances_km
from espnet_geo.grouping import group_by
from espnet_geo.nn.heads import HEADS, RIDGE
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.planning import SECTION, speech_files, tables_in
from espnet_geo.recipe.stages import locator
from espnet_geo.reports.document import Document
from espnet_geo.reports.figures import COLOURS, GREY, legend_keys
from espnet_geo.reports.maps import Map
from espnet_geo.reports.table import Cell, ResultTable, markdown_text
from espnet_geo.scoring.places import HeldOut, best_centre
from espnet_geo.workflow import Job, Once, Step, map_shards

if TYPE_CHECKING:
    from espnet_geo.decoding.locator import Location


def section_step(run: Experiment) -> Step:
    sets = [run.data / name for name in ("train", "dev", "test")] + run.untranscribed
    inputs = [*locator.encoder_files(run), *map(run.part, locator.trained_heads(run))]
    inputs += [locator.choice_file(run), *run.note_files, *filter(None, [run.boundary])]
    inputs += tables_in(*sets, names=locator.PLACE_TABLES)
    folder, speech = run.exp / "sections" / "places", speech_files(run.data / "test")
    settings = {"on": run.config.evaluate_on}
    step = Step("places", partial(_write, run), settings, inputs, [folder], bulk_inputs=speech)
    return replace(step, code=locator.ridge_code())


def _write(run: Experiment, job: Job) -> None:
    folder, stored = run.exp / "sections" / "places", read_json(locator.choice_file(run))
    page, choice = Document(folder / SECTION, folder / "results", run.note()), stored["choice"]
    if run.has_text:
        page.say("## Places")
    else:
        page.say(f"# Results of {markdown_text(run.name)}", markdown_text(run.note()))
    rows: list[list[Cell]] = []
    for name, errors in stored["held_out"].items():
        own, how = HeldOut(**errors), "Each place in turn" if name == RIDGE else "Dev"
        reports = "no" if name in choice["failed"] else "yes"
        rows.append(
            [HEADS[name].title, how, len(own.km), fmean(own.km), fmean(own.centre_km), reports]
        )
    page.say(choice["reason"])
    header = ["Head", "Held out", "Places", "Mean km", "The centre's km", "Reports places"]
    page.table("heads", ResultTable(header, rows))
    is_by_place = held_out_by(run.data / "test") is Unit.PLACE
    if choice["best"] and is_by_place and run.config.evaluate_on == "test":
        _write_test(page, run, job)
    page.write()


def _locate(run: Experiment, job: Job, speakers: Sequence[list[Utterance]]) -> list["Location"]:
    from espnet_geo.decoding.locator import NOWHERE, Locator

    bundle = Once(lambda: locator.add_heads(run, locator.load_encoder(run)).to(job.device))

    def locate(_: int, shard: Sequence[list[Utterance]]) -> Iterator["Location"]:
        backbone, finder = bundle().backbone, Locator(bundle(), None, for_speakers=True)
        for own in shard:
            inputs = (samples for _, samples in backbone.inputs(own))
            speech = (at_usual_level(x, round(backbone.rate_of(x))) for x in inputs)
            yield finder.pooled((0, samples) for samples in speech).get(0, NOWHERE)

    return map_shards(job, "placing", locate, speakers)


def _write_test(page: Document, run: Experiment, job: Job) -> None:
    folders = run.data / "train", run.data / "dev", *run.untranscribed
    train = [utterance for folder in folders for utterance in kaldi.read_directory(folder)]
    test = kaldi.read_directory(run.data / "test")
    refuse_leaks({"train": train, "test": test})
    speakers = list(group_by(test, lambda u: (u.speaker, u.place)).values())
    found, true = _locate(run, job, speakers), [own[0].known_place for own in speakers]
    known = {utterance.known_place for utterance in train}
    inside = support_of(known).holds(true)
    is_placed = np.array([bool(own.place) for own in found])
    errors = distances_km(true, [own.place or at for own, at in zip(found, true, strict=True)])
    radii = np.array([own.radius_km or 0 for own in found])
    columns = errors, distances_km(true, [best_centre(known)]), radii, 100.0 * (errors <= radii)
    rows: list[list[Cell]] = []
    for title, members in (
        ("All", inside | ~inside),
        ("Inside the area", inside),
        ("Beyond it", ~inside),
    ):
        placed = members & is_placed
        means = (float(column[placed].mean()) if placed.any() else None for column in columns)
        rows.append([title, int(members.sum()), int((members & ~is_placed).sum()), *means])
    page.say("On the test set, from a minute of each speaker. Means are over those with a place:")
    header = [
        "Speakers",
        "Count",
        "Unfamiliar",
        "Mean km",
        "The centre's km",
        "Radius km",
        "Held %",
    ]
    page.table("places", ResultTable(header, rows))
    pairs = [(at, own.place) for at, own in zip(true, found, strict=True) if own.place]
    _draw(page, run, known, pairs)


def _draw(
    page: Document, run: Experiment, known: set[Place], pairs: Sequence[tuple[Place, Place]]
) -> None:
    outline = read_boundary(run.boundary) if run.boundary else None
    area = Map([*known, *(true for true, _ in pairs)], {}, outline)
    true, predicted = (area.xy(pair[side] for pair in pairs) for side in (0, 1))
    with page.figure("places", "True and predicted places", 9, 8 * area.shape + 0.6) as drawn:
        area.draw(axes := drawn.add_subplot(title="The test speakers"))
        axes.plot(*np.stack([true, predicted], axis=1), color=GREY, linewidth=0.6)
        keys = {
            "Trained on": ("+", COLOURS[6]),
            "True": ("D", COLOURS[0]),
            "Predicted": ("o", COLOURS[1]),
        }
        for points, (marker, colour) in zip(
            (area.xy(known), true, predicted), keys.values(), strict=True
        ):
            axes.plot(*points, marker, color=colour, markersize=4)
        axes.legend(*legend_keys(keys), loc="upper left")
