"""The corpus report: what there is, what was left out, and where the places lie."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.lines import Line2D

from espnet_geo.data.findings import Dropped
from espnet_geo.data.join import LONGEST, SHORTEST
from espnet_geo.data.provenance import Provenance
from espnet_geo.data.utterance import Utterance, group_by
from espnet_geo.files import write_text
from espnet_geo.geo.places import nearest_km
from espnet_geo.reports.figures import COLOURS, GREY, MARKERS, figure
from espnet_geo.reports.maps import Map, landmarks
from espnet_geo.reports.table import Cell, ResultTable, markdown_text

REPORT, DROPPED = "REPORT.md", "dropped.csv"

Sets = Mapping[str, Sequence[Utterance]]


def write_dropped(path: Path, dropped: Iterable[Dropped]) -> None:
    rows: list[list[Cell]] = [[d.reason, d.where, d.turns, d.seconds] for d in dropped]
    write_text(path, ResultTable(["Reason", "Where", "Turns", "Seconds"], rows).csv())


def write_corpus_report(
    folder: Path, sets: Sets, provenance: Provenance, dropped_list: str, rule: str = ""
) -> None:
    """`dropped_list` names the file that lists what was left out; `rule` tells of the split."""
    sets = {name: members for name, members in sets.items() if members}
    amounts = _amounts(sets)
    choices = ResultTable(["Choice", "Value"], [[*pair] for pair in provenance.choices.items()])
    left_out: list[list[Cell]] = [
        [reason, turns, f"{seconds / 3600:.3f}"]
        for reason, (turns, seconds) in provenance.dropped.items()
    ]
    paragraphs = [
        "# Corpus report\n",
        choices.markdown(),
        "## Speech\n",
        f"{markdown_text(rule)}\n" if rule else "",
        amounts.markdown(),
        _lengths([u for name, members in sets.items() if name != "unused" for u in members]),
        "## Left out\n",
        ResultTable(["Reason", "Turns", "Hours"], left_out).markdown() if left_out else "",
        f"`{dropped_list}` gives the file and line of each.\n" if left_out else "Nothing.\n",
        "## Places\n",
        _spacing(sets).markdown(),
        "![The places by region and set](map.png)\n",
    ]
    write_text(folder / "amounts.csv", amounts.csv())
    _draw_map(folder / "map.png", sets)
    write_text(folder / REPORT, "\n".join(filter(None, paragraphs)))


def _amounts(sets: Sets) -> ResultTable:
    def row(region: str, name: str, said: Sequence[Utterance]) -> list[Cell]:
        hours = sum(u.seconds for u in said) / 3600
        people, places = {u.speaker for u in said}, {u.place for u in said}
        return [region, name, f"{hours:.3f}", len(said), len(people), len(places)]

    by_region = [
        row(region, name, said)
        for name, members in sets.items()
        for region, said in group_by(members, lambda utterance: utterance.region).items()
    ]
    rows = sorted(by_region, key=lambda cells: str(cells[0]))
    rows += [row("All regions", name, members) for name, members in sets.items()]
    return ResultTable(["Region", "Set", "Hours", "Utterances", "Speakers", "Places"], rows)


def _lengths(utterances: Sequence[Utterance]) -> str:
    seconds = np.array([utterance.seconds for utterance in utterances]).round(3)
    return (
        f"Utterances last {seconds.min():.1f} to {seconds.max():.1f} s, with a median of "
        f"{np.median(seconds):.1f} s. {(seconds < SHORTEST).sum():,} are under {SHORTEST:g} s "
        f"and {(seconds > LONGEST).sum():,} over {LONGEST:g} s.\n"
    )


def _spacing(sets: Sets) -> ResultTable:
    places = {name: {u.known_place for u in members} for name, members in sets.items()}
    kind = "training place" if "train" in places else "place"
    anchors = places.get("train") or set().union(*places.values())
    distances = {}
    if len(anchors) > 1:
        distances[f"Spacing: {kind} to the nearest other"] = nearest_km(anchors, anchors, rank=2)
    for name in ("dev", "test"):
        if name in places:
            distances[f"Coverage: {name} place to the nearest {kind}"] = nearest_km(
                places[name], anchors
            )
    rows: list[list[Cell]] = [
        [title, float(km.mean()), float(np.median(km)), float(km.max())]
        for title, km in distances.items()
    ]
    return ResultTable(["Distance in km", "Mean", "Median", "Greatest"], rows)


def _draw_map(path: Path, sets: Sets) -> None:
    samples = {name: list({u.place: u for u in said}.values()) for name, said in sets.items()}
    everything = [utterance for sample in samples.values() for utterance in sample]
    regions = sorted({utterance.region for utterance in everything})
    by_region = 1 < len(regions) <= len(COLOURS)
    area = Map([u.known_place for u in everything], landmarks(everything))
    with figure(path, 11, 9 * area.shape + 0.6) as drawn:
        axes, keys = drawn.add_subplot(title="Places of the corpus"), {}
        for (name, sample), marker, own in zip(samples.items(), MARKERS, COLOURS, strict=False):
            colours = [COLOURS[regions.index(u.region)] if by_region else own for u in sample]
            x, y = area.xy(u.known_place for u in sample)
            size, alpha = (8, 0.4) if name == "unused" else (22, 1.0)
            axes.scatter(x, y, size, colours, marker=marker, alpha=alpha, linewidths=0)
            keys[f"Set: {name}"] = marker, GREY if by_region else own
        if by_region:
            keys |= {
                region: ("o", colour) for region, colour in zip(regions, COLOURS, strict=False)
            }
        area.draw(axes)
        handles = [Line2D([], [], marker=m, color=c, linestyle="") for m, c in keys.values()]
        axes.legend(handles, list(keys), loc="upper left", bbox_to_anchor=(1, 1))
