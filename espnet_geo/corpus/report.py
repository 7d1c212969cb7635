"""The corpus report: what there is, what was left out, and where the places lie."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from espnet_geo.corpus.drafts import ADVICE
from espnet_geo.corpus.findings import Dropped
from espnet_geo.corpus.join import LONGEST, SHORTEST
from espnet_geo.corpus.provenance import Provenance
from espnet_geo.files import write_text
from espnet_geo.formats.utterance import Utterance
from espnet_geo.geo.area import Area
from espnet_geo.geo.places import nearest_km
from espnet_geo.grouping import group_by
from espnet_geo.reports.document import Document
from espnet_geo.reports.figures import COLOURS, GREY, MARKERS, legend_keys
from espnet_geo.reports.maps import Map, landmarks
from espnet_geo.reports.table import Cell, ResultTable, markdown_text

REPORT, DROPPED = "REPORT.md", "dropped.csv"

Sets = Mapping[str, Sequence[Utterance]]


def write_dropped(path: Path, dropped: Iterable[Dropped]) -> None:
    rows: list[list[Cell]] = [[d.reason, d.where, d.turns, d.seconds] for d in dropped]
    write_text(path, ResultTable(["Reason", "Where", "Turns", "Seconds"], rows).csv())


def write_corpus_report(
    folder: Path,
    sets: Sets,
    provenance: Provenance,
    dropped_list: str,
    rule: str = "",
    outline: Area | None = None,
) -> None:
    """`dropped_list` names the file that lists what was left out; `rule` tells of the split."""
    sets = {name: members for name, members in sets.items() if members}
    page = Document(folder / REPORT, folder, f"Corpus: {provenance.choices.get('source')}")
    page.say("# Corpus report")
    choices: list[list[Cell]] = [[name, value] for name, value in provenance.choices.items()]
    page.table("choices", ResultTable(["Choice", "Value"], choices))
    page.say("## Speech", *filter(None, [markdown_text(rule)]))
    page.table("amounts", _amounts(sets))
    used = [u for name, members in sets.items() if name != "unused" for u in members]
    page.say(_lengths(used), "## Left out")
    left_out: list[list[Cell]] = [
        [reason, turns, f"{seconds / 3600:.3f}"]
        for reason, (turns, seconds) in provenance.dropped.items()
    ]
    if left_out:
        page.table("left_out", ResultTable(["Reason", "Turns", "Hours"], left_out))
    page.say(f"`{dropped_list}` gives the file and line of each." if left_out else "Nothing.")
    reasons = (reason for reason in ADVICE if reason in provenance.dropped)
    advice = (f"{reason.capitalize()}: {ADVICE[reason]}." for reason in reasons)
    page.say(*map(markdown_text, advice), "## Places")
    if all(utterance.place for utterance in used):
        page.table("spacing", _spacing(sets))
        _draw_map(page, sets, outline)
    else:
        page.say("The corpus has no coordinates.")
    page.write()


def _amounts(sets: Sets) -> ResultTable:
    def row(region: str, name: str, utterances: Sequence[Utterance]) -> list[Cell]:
        hours = sum(u.seconds for u in utterances) / 3600
        people, places = {u.speaker for u in utterances}, {u.place for u in utterances if u.place}
        return [region, name, f"{hours:.3f}", len(utterances), len(people), len(places)]

    by_region = [
        row(region, name, utterances)
        for name, members in sets.items()
        for region, utterances in group_by(members, lambda utterance: utterance.region).items()
    ]
    rows = sorted(by_region, key=lambda cells: str(cells[0]))
    rows += [row("All regions", name, members) for name, members in sets.items()]
    return ResultTable(["Region", "Set", "Hours", "Utterances", "Speakers", "Places"], rows)


def _lengths(utterances: Sequence[Utterance]) -> str:
    seconds = np.array([utterance.seconds for utterance in utterances]).round(3)
    return (
        f"Utterances last {seconds.min():.1f} to {seconds.max():.1f} s, with a median of "
        f"{np.median(seconds):.1f} s. {(seconds < SHORTEST).sum():,} are under {SHORTEST:g} s "
        f"and {(seconds > LONGEST).sum():,} over {LONGEST:g} s."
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
            title = f"Coverage: {name} place to the nearest {kind}"
            distances[title] = nearest_km(places[name], anchors)
    rows: list[list[Cell]] = [
        [title, float(km.mean()), float(np.median(km)), float(km.max())]
        for title, km in distances.items()
    ]
    return ResultTable(["Distance in km", "Mean", "Median", "Greatest"], rows)


def _draw_map(page: Document, sets: Sets, outline: Area | None) -> None:
    samples = {
        name: list({u.place: u for u in utterances}.values()) for name, utterances in sets.items()
    }
    everything = [utterance for sample in samples.values() for utterance in sample]
    trained = {utterance.region for utterance in samples.get("train", ())}
    regions = sorted({u.region for u in everything}, key=lambda name: (name not in trained, name))
    by_region = 1 < len(regions) <= len(COLOURS)
    area = Map([u.known_place for u in everything], landmarks(everything), outline)
    with page.figure("map", "The places by region and set", 11, 9 * area.shape + 0.6) as drawn:
        axes, keys = drawn.add_subplot(title="Places of the corpus"), {}
        for (name, sample), marker, own in zip(samples.items(), MARKERS, COLOURS, strict=False):
            colours = [COLOURS[regions.index(u.region)] if by_region else own for u in sample]
            x, y = area.xy(u.known_place for u in sample)
            size, alpha = (8, 0.4) if name == "unused" else (22, 1.0)
            axes.scatter(x, y, size, colours, marker=marker, alpha=alpha, linewidths=0)
            keys[f"Set: {name}"] = marker, GREY if by_region else own
        if by_region:
            for region, colour in zip(regions, COLOURS, strict=False):
                keys[region] = "o", colour
        area.draw(axes)
        axes.legend(*legend_keys(keys), loc="upper left", bbox_to_anchor=(1, 1))
