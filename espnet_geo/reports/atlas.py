"""Maps of the gates and of their components, and the words that each component serves."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from espnet_geo.geo.places import unwrap
from espnet_geo.reports.document import Document
from espnet_geo.reports.maps import Map
from espnet_geo.reports.table import Cell, ResultTable
from espnet_geo.scoring.atlas import Atlas
from espnet_geo.scoring.word_changes import WordChange

GATES_SHOWN, WORDS_SHOWN = 6, 8
PALETTE = "cividis_r"

# For each component, the words of the utterances that were decoded without it.
Changes = Sequence[Mapping[str, WordChange]]


def _draw_maps(
    page: Document,
    name: str,
    caption: str,
    panels: Mapping[str, np.ndarray],
    atlas: Atlas,
    area: Map,
) -> None:
    columns = 2 if area.shape < 0.5 else 3
    rows, width = math.ceil(len(panels) / columns), 12 / columns
    with page.figure(name, caption, 13, rows * (0.9 * width * area.shape + 0.55) + 0.5) as drawn:
        drawn.suptitle(caption)
        grid = drawn.subplots(rows, columns, squeeze=False)
        for axes, (title, values) in zip(grid.flat, panels.items(), strict=False):
            dots = axes.scatter(
                *area.xy(atlas.places), 22, values, cmap=PALETTE, vmin=0, vmax=1, lw=0
            )
            axes.set_title(title, fontsize=9)
            area.draw(axes, most_names=8)
            axes.label_outer()
        for axes in grid.flat[len(panels) :]:
            axes.axis("off")
        label = "Share of the panel's peak"
        drawn.colorbar(dots, ax=grid, label=label, shrink=min(1, 2 / rows), aspect=30)


def _by_region(atlas: Atlas) -> tuple[list[str], np.ndarray]:
    """Regions from west to east, and their mean weights, as (components, regions)."""
    lons = unwrap(atlas.places[:, 1], atlas.places[0, 1])
    regions = sorted(set(atlas.regions.tolist()), key=lambda r: lons[atlas.regions == r].mean())
    return regions, np.stack([atlas.weights[atlas.regions == r].mean(axis=0) for r in regions], 1)


def write_atlas(page: Document, atlas: Atlas, area: Map) -> None:
    places, channels = atlas.gates.shape
    explained = (
        "" if atlas.explained is None else f" They explain {atlas.explained:.1%} of the variance."
    )
    page.say(
        "## Gates and their atlas",
        f"GLoRIA's {channels:,} gates at {places:,} places are factored by NMF into "
        f"{len(atlas.components)} components, numbered from west to east.{explained}",
    )
    varying = np.argsort(-atlas.gates.std(axis=0))[:GATES_SHOWN]
    peaks = atlas.gates.max(axis=0)
    gates = {
        f"{atlas.channels[n]} (peak {peaks[n]:.2g})": atlas.gates[:, n] / peaks[n] for n in varying
    }
    _draw_maps(page, "gate_maps", "The gates that vary most with the place", gates, atlas, area)
    weights = {f"Component {n}": column for n, column in enumerate(atlas.weights.T, 1)}
    _draw_maps(page, "atlas", "The weight of each component", weights, atlas, area)
    by_place: list[list[Cell]] = [
        [f"{lat}", f"{lon}", region, *shares]
        for (lat, lon), region, shares in zip(
            atlas.places.tolist(), atlas.regions.tolist(), atlas.weights.tolist(), strict=True
        )
    ]
    page.csv("atlas", ResultTable(["Latitude", "Longitude", "Region", *weights], by_place))

    regions, means = _by_region(atlas)
    rows: list[list[Cell]] = [[n, *row] for n, row in enumerate(means.tolist(), 1)]
    page.csv("atlas_by_region", ResultTable(["Component", *regions], rows))
    caption = "Components by region"
    with page.figure("atlas_by_region", caption, min(20, 3 + 0.5 * len(regions)), 6.5) as drawn:
        axes = drawn.add_subplot(title=caption, ylabel="Component")
        image = axes.imshow(means, cmap=PALETTE, vmin=0, aspect="auto")
        axes.set_xticks(
            range(len(regions)), regions, rotation=40, ha="right", rotation_mode="anchor"
        )
        axes.set_yticks(range(len(means)), map(str, range(1, len(means) + 1)))
        drawn.colorbar(image, label="Mean weight, as a share of the component's peak")


def write_words(page: Document, atlas: Atlas, changes: Changes) -> None:
    regions, means = _by_region(atlas)
    rows: list[list[Cell]] = []
    detail: list[list[Cell]] = []
    for number, (words, weights) in enumerate(zip(changes, means, strict=True), 1):
        worse = {word: change for word, change in words.items() if change.more_errors > 0}
        becomes = {word: change.becomes.most_common(1)[0][0] for word, change in worse.items()}
        said = sum(change.said for change in words.values())
        more = sum(change.more_errors for change in words.values())
        shown = [
            f"{w}→{becomes[w] or '∅'} (+{worse[w].more_errors})" for w in list(worse)[:WORDS_SHOWN]
        ]
        points = 100 * more / said if said else None
        rows.append([number, regions[weights.argmax()], said, points, ", ".join(shown)])
        detail += [[number, w, c.said, c.more_errors, becomes[w]] for w, c in worse.items()]
    page.say(
        "## What each component does",
        "Its share is taken out of the gates, and the utterances where it is strongest are decoded "
        "again. Each word comes with what it most often becomes, and its number of new errors.",
    )
    header = ["Component", "Strongest in", "Words", "More wrong %", "Words that suffer most"]
    page.table("component_words", ResultTable(header, rows))
    header = ["Component", "Word", "Said", "New errors", "Becomes"]
    page.csv("component_words_all", ResultTable(header, detail))
