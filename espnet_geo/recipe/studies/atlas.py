"""Stage 14: GLoRIA's gates over places, factored into a few non-negative components."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from espnet_geo.files import replacing
from espnet_geo.formats import kaldi
from espnet_geo.geo.places import Place, centre, unwrap
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.planning import model_with, study_file, study_steps, tables_in
from espnet_geo.recipe.systems import map_of
from espnet_geo.reports.document import Document
from espnet_geo.reports.maps import Map
from espnet_geo.reports.table import Cell, ResultTable
from espnet_geo.scoring.evaluation import EvaluationSet
from espnet_geo.workflow import Job, Step

GATES_SHOWN = 6
PALETTE = "cividis_r"


@dataclass(frozen=True)
class Atlas:
    """gates is about weights @ components."""

    places: np.ndarray  # (places, 2)
    regions: np.ndarray  # (places,)
    channels: np.ndarray  # (channels,): a layer and a number within its rank
    gates: np.ndarray  # (places, channels)
    weights: np.ndarray  # (places, components), each with a peak of 1
    components: np.ndarray  # (components, channels), from west to east

    @classmethod
    def fit(
        cls,
        regions: Mapping[Place, str],
        channels: Sequence[str],
        gates: np.ndarray,
        count: int,
        seed: int,
    ) -> Self:
        from sklearn.decomposition import NMF  # slow to import

        model = NMF(min(count, *gates.shape), init="nndsvda", max_iter=2000, random_state=seed)
        # The report gives the share that is explained, converged or not.
        with warnings.catch_warnings(action="ignore"):
            weights = model.fit_transform(gates)
        peaks, places = weights.max(axis=0), np.array(list(regions))
        alive = np.flatnonzero(peaks * model.components_.max(axis=1))
        lons = unwrap(places[:, 1], centre(regions).lon)
        order = alive[np.argsort(lons @ weights[:, alive] ** 2 / (weights[:, alive] ** 2).sum(0))]
        components = model.components_[order] * peaks[order, None]
        labels = np.array(list(regions.values())), np.array(channels)
        return cls(places, *labels, gates, weights[:, order] / peaks[order], components)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            return cls(**arrays)

    def save(self, path: Path) -> None:
        with replacing(path) as scratch:
            np.savez(scratch, **vars(self))

    def weights_of(self, component: int) -> dict[Place, float]:
        places = (Place(*pair) for pair in self.places.tolist())
        return dict(zip(places, self.weights[:, component].tolist(), strict=True))

    @property
    def explained(self) -> float | None:
        """The share of the gates' variance over places that the components account for."""
        variance = np.square(self.gates - self.gates.mean(axis=0)).sum()
        missed = np.square(self.gates - self.weights @ self.components).sum()
        return float(1 - missed / variance) if variance else None


def by_region(atlas: Atlas) -> tuple[list[str], np.ndarray]:
    """Regions from west to east, and their mean weights, as (components, regions)."""
    lons = unwrap(atlas.places[:, 1], atlas.places[0, 1])
    regions = sorted(set(atlas.regions.tolist()), key=lambda r: lons[atlas.regions == r].mean())
    return regions, np.stack([atlas.weights[atlas.regions == r].mean(axis=0) for r in regions], 1)


def atlas_file(run: Experiment) -> Path:
    return study_file(run, "atlas").with_name("atlas.npz")


def plan(run: Experiment) -> Iterator[Step]:
    settings = {"components": run.config.studies.components, "seed": run.config.seed}
    inputs = [*model_with(run, "gloria"), *tables_in(run.data / "train")]
    return study_steps(run, "atlas", settings, inputs, _fit, _write_section)


def _fit(run: Experiment, _: Job) -> None:
    from espnet_geo.recipe.decoding import assemble

    bundle = assemble(run, [run.part("gloria")])
    assert bundle.adapters
    folders = (run.data / "train", run.evaluated)
    regions = {u.known_place: u.region for folder in folders for u in kaldi.read_directory(folder)}
    layers = bundle.adapters.gates(bundle.coords(list(regions)))
    gates = np.hstack([layer.numpy() for layer in layers if layer is not None])
    rank = bundle.adapters.settings.rank
    channels = [f"{path} #{n + 1}" for path, _ in bundle.adapters.factors() for n in range(rank)]
    studies, seed = run.config.studies, run.config.seed
    Atlas.fit(regions, channels, gates, studies.components, seed).save(atlas_file(run))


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
            x, y = area.xy(atlas.places)
            dots = axes.scatter(x, y, 22, values, cmap=PALETTE, vmin=0, vmax=1, lw=0)
            axes.set_title(title, fontsize=9)
            area.draw(axes, most_names=8)
            axes.label_outer()
        for axes in grid.flat[len(panels) :]:
            axes.axis("off")
        label = "Share of the panel's peak"
        drawn.colorbar(dots, ax=grid, label=label, shrink=min(1, 2 / rows), aspect=30)


def _write_section(page: Document, run: Experiment, test: EvaluationSet) -> None:
    atlas, area = Atlas.load(atlas_file(run)), map_of(run, test)
    places, channels = atlas.gates.shape
    share = atlas.explained
    explained = "" if share is None else f" They explain {share:.1%} of the variance."
    page.say(
        "## Gates and their atlas",
        f"GLoRIA's {channels:,} gates at {places:,} places are factored by NMF into "
        f"{len(atlas.components)} components, numbered from west to east.{explained}",
    )
    varying = np.argsort(-atlas.gates.std(axis=0))[:GATES_SHOWN]
    peaks = atlas.gates.max(axis=0)
    titles = {n: f"{atlas.channels[n]} (peak {peaks[n]:.2g})" for n in varying}
    gates = {title: atlas.gates[:, n] / peaks[n] for n, title in titles.items()}
    _draw_maps(page, "gate_maps", "The gates that vary most with the place", gates, atlas, area)
    weights = {f"Component {n}": column for n, column in enumerate(atlas.weights.T, 1)}
    _draw_maps(page, "atlas", "The weight of each component", weights, atlas, area)
    columns = zip(
        atlas.places.tolist(), atlas.regions.tolist(), atlas.weights.tolist(), strict=True
    )
    by_place: list[list[Cell]] = [[*map(str, at), region, *own] for at, region, own in columns]
    page.csv("atlas", ResultTable(["Latitude", "Longitude", "Region", *weights], by_place))

    regions, means = by_region(atlas)
    rows: list[list[Cell]] = [[n, *row] for n, row in enumerate(means.tolist(), 1)]
    page.csv("atlas_by_region", ResultTable(["Component", *regions], rows))
    caption = "Components by region"
    with page.figure("atlas_by_region", caption, min(20, 3 + 0.5 * len(regions)), 6.5) as drawn:
        axes = drawn.add_subplot(title=caption, ylabel="Component")
        image = axes.imshow(means, cmap=PALETTE, vmin=0, aspect="auto")
        ticks = range(len(regions))
        axes.set_xticks(ticks, regions, rotation=40, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(means)), map(str, range(1, len(means) + 1)))
        drawn.colorbar(image, label="Mean weight, as a share of the component's peak")
