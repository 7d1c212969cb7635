"""A closed-form head on several blocks of the encoder, which knows when to give no place.

Ridge regression turns the frames' mean and deviation into a heat map over the training places.
The place is the map's geometric median. Where speech changes evenly with the place, regression to
the place's own unit vector may do better. Either works anywhere on the globe.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from geopy.distance import EARTH_RADIUS
from torch import Tensor, nn
from torch.nn import functional

from espnet_geo.audio.level import frame_powers, level_of
from espnet_geo.audio.waveform import InMemory
from espnet_geo.geo.bounds import Bounds
from espnet_geo.geo.places import Place, from_unit_vectors, unit_vectors
from espnet_geo.nn.heads import RidgeSettings
from espnet_geo.nn.heads.base import Head, PooledStats

PAUSE_UNDER_DB = 30.0  # frames this far under the speech's level are not pooled
MEDIAN_STEPS = 8
BEARINGS = 16
# Up to the first depth among the training places a point is at their edge, and from the second not.
EDGE_DEPTHS = 0.04, 0.15
# Speech is unfamiliar at this many times the distance within which nearly all held-out speech lay.
FAMILIAR_MARGIN = 1.1


def pool_blocks(outputs: Tensor, speech: np.ndarray, rate: int) -> PooledStats:
    """The first two moments of one utterance's (blocks, frames, width), less its pauses."""
    weights = outputs.new_ones(outputs.size(1), dtype=torch.float32)
    if speech.ndim == 1:
        powers = frame_powers(InMemory(speech, rate))
        is_loud = powers >= level_of(powers) / 10 ** (PAUSE_UNDER_DB / 10)
        loud = weights.new_tensor(is_loud)[None]
        weights = functional.adaptive_avg_pool1d(loud, len(weights))[0]
    frames = weights.sum()
    normed = functional.layer_norm(outputs.float(), outputs.shape[2:])
    moments = torch.cat([weights @ normed, weights @ normed.square()]) / frames
    return PooledStats(moments[None], frames.log().expand(1, len(moments)), frames[None])


def means_and_deviations(stats: PooledStats) -> Tensor:
    """(stretches, blocks, 2 * width)."""
    means, squares = stats.means.chunk(2, dim=1)
    return torch.cat([means, (squares - means.square()).clamp(min=0).sqrt()], dim=2)


def arc_km(chords: Tensor) -> Tensor:
    return (chords / 2).clamp(max=1).asin().mul(2 * EARTH_RADIUS)


def errors_km(points: Tensor, others: Tensor) -> Tensor:
    return arc_km((points - others).norm(dim=1))


def arcs_km(points: Tensor, others: Tensor) -> Tensor:
    """(points, others), from unit vectors in float64."""
    return arc_km(torch.cdist(points, others))


def read_off(
    outputs: Tensor, anchors: Tensor, width_km: float, power: float
) -> tuple[Tensor, Tensor]:
    """Each heat map's geometric median, by Weiszfeld's method, and its mean distance from that.

    With no width, the outputs are the places themselves, as vectors.
    """
    if not width_km:
        return functional.normalize(outputs), outputs.new_ones(len(outputs))
    heat = outputs.clamp(min=0) / outputs.amax(dim=1, keepdim=True).clamp(min=1e-12)
    weights = heat**power + 1e-9
    points = functional.normalize(weights @ anchors)
    for _ in range(MEDIAN_STEPS):
        # Softened, or the median would stick to one place.
        distances = (arcs_km(points, anchors).square() + (width_km / 2) ** 2).sqrt()
        points = functional.normalize((weights / distances) @ anchors)
    return points, (weights * distances).sum(dim=1) / weights.sum(dim=1)


def nearness_to_edge(points: Tensor, anchors: Tensor) -> Tensor:
    """From 0 to 1, by the Tukey depth: the least share of the anchors to one side of a point."""
    lon = torch.atan2(points[:, 1], points[:, 0])
    east = torch.stack([-lon.sin(), lon.cos(), torch.zeros_like(lon)], dim=1)
    north = torch.linalg.cross(points, east)
    angles = torch.arange(BEARINGS).to(points)[:, None, None] * 2 * math.pi / BEARINGS
    directions = angles.cos() * east + angles.sin() * north
    depths = torch.gt(directions @ anchors.T, 0).double().mean(dim=2).amin(dim=0)
    edge, inside = EDGE_DEPTHS
    return depths.sub(inside).div(edge - inside).clamp(0, 1)


class PowerLaw(nn.Module):
    """A scale times powers of some values. Each value is held to the range that was fitted."""

    log_scale: Tensor
    powers: Tensor
    limits: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("log_scale", torch.zeros(()))
        self.register_buffer("powers", torch.zeros(count))
        self.register_buffer("limits", torch.zeros(2, count))

    def forward(self, *values: Tensor) -> Tensor:
        logs = torch.stack([own.float().log() for own in values], dim=1).clamp(*self.limits)
        return (self.log_scale + logs @ self.powers).exp()


class RidgeHead(Head):
    has_radius = True
    settings: RidgeSettings
    mean: Tensor
    deviation: Tensor
    weight: Tensor
    bias: Tensor
    anchors: Tensor  # latitudes and longitudes
    components: Tensor  # of the training features, scaled by how well they are known
    edge_km: Tensor

    def __init__(self, width: int, settings: RidgeSettings) -> None:
        super().__init__(width, settings)
        size = 2 * width * len(settings.blocks)
        outputs = settings.anchors if settings.width_km else 3
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("deviation", torch.ones(size))
        self.register_buffer("weight", torch.zeros(size, outputs))
        self.register_buffer("bias", torch.zeros(outputs))
        self.register_buffer("anchors", torch.zeros(settings.anchors, 2))
        self.register_buffer("components", torch.zeros(size, settings.components))
        self.register_buffer("edge_km", torch.zeros(()))
        self.radius = PowerLaw(2)  # of the heat map's spread and the frames
        self.most_distance = PowerLaw(1)  # of the frames

    @property
    def training_places(self) -> list[Place]:
        return [Place(*pair) for pair in self.anchors.cpu().double().round(decimals=5).tolist()]

    def _standardised(self, stats: PooledStats) -> Tensor:
        return (means_and_deviations(stats).flatten(1) - self.mean) / self.deviation

    def _points(self, stats: PooledStats) -> tuple[Tensor, Tensor]:
        outputs = (self._standardised(stats) @ self.weight + self.bias).cpu().double()
        anchors = torch.from_numpy(unit_vectors(self.training_places))
        return read_off(outputs, anchors, self.settings.width_km, self.settings.power)

    def places(self, stats: PooledStats, bounds: Bounds | None) -> list[Place]:
        return from_unit_vectors(self._points(stats)[0].numpy())

    def radius_km(self, stats: PooledStats) -> Tensor:
        radii: Tensor = self.radius(self._points(stats)[1].float().to(self.bias), stats.frames)
        return radii

    def margins_km(self, places: Sequence[Place], stats: PooledStats) -> list[float]:
        """Speakers from beyond the training places are put at their edge, by any head.

        Speech that is nearly unfamiliar may be from further still. Another head's points also get
        their distance from this one's, which grows in gaps as well.
        """
        points, anchors = (
            torch.from_numpy(unit_vectors(x)) for x in (places, self.training_places)
        )
        own = self._points(stats)[0]
        nearness = torch.maximum(nearness_to_edge(points, anchors), nearness_to_edge(own, anchors))
        is_doubtful = self.strangeness(stats).cpu() > 1 / FAMILIAR_MARGIN
        radii = (nearness + is_doubtful) * float(self.edge_km) + errors_km(points, own)
        return list(radii.tolist())

    def strangeness(self, stats: PooledStats) -> Tensor:
        """Over 1 for speech that is unlike the training speech."""
        limits: Tensor = self.most_distance(stats.frames)
        return distance_from(self.components, self._standardised(stats)) / limits


def distance_from(components: Tensor, features: Tensor) -> Tensor:
    """A Mahalanobis distance with shrinkage: the part that the components do not explain."""
    left = features.square().sum(dim=1) - (features @ components).square().sum(dim=1)
    return (left.clamp(min=1e-9) / features.size(1)).sqrt()
