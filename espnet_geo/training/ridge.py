"""Fitting the ridge head. Its settings, radius and limits all come from held-out places."""

import math
from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from espnet_geo.audio.level import at_usual_level
from espnet_geo.backbones.base import Backbone
from espnet_geo.formats.utterance import Utterance
from espnet_geo.geo.places import Place, unit_vectors
from espnet_geo.grouping import leading
from espnet_geo.nn.heads import POOL_SECONDS, RidgeSettings
from espnet_geo.nn.heads.base import PooledStats, merge, stacked
from espnet_geo.nn.heads.ridge import (
    FAMILIAR_MARGIN,
    PowerLaw,
    RidgeHead,
    arcs_km,
    distance_from,
    errors_km,
    means_and_deviations,
    nearness_to_edge,
    pool_blocks,
    read_off,
)

SHORT_SECONDS = 1.5, 5.0
MOST_ROWS, MOST_ANCHORS, MOST_BLOCKS = 3000, 300, 12
# The candidates. A bump's width is a share of the median distance between places.
PENALTIES, WIDTHS, POWERS = (0.01, 0.1, 1.0), (0, 0.15, 0.3, 0.6), (2.0, 4.0, 8.0)
BIAS_VARIANCE = 100.0  # so large that the bias is not shrunk
COVERAGE = 0.9
FOLDS, COMPONENTS, SHRINKAGE = 5, 32, 1.0
FAMILIAR_SHARE, SHORTEST_SHARE = 0.98, 0.05
CAP_BEARINGS, CAP_SHARE = 8, 0.2


class HeardSpeaker(NamedTuple):
    place: Place
    group: int  # those of one group share a place or a recording, and are held out together
    stats: PooledStats  # the first stretch is all that was heard, and the others are shorter


def candidate_blocks(backbone: Backbone) -> list[int]:
    """Evenly spread, and counted from 1."""
    step = math.ceil(backbone.blocks / MOST_BLOCKS)
    return [*range(backbone.blocks, 0, -step)][::-1]


@torch.inference_mode()
def hear_speaker(backbone: Backbone, utterances: Sequence[Utterance]) -> PooledStats | None:
    """Up to a minute of the speaker, a few seconds, and one utterance. None if all is unusable."""
    rng = Random(utterances[0].id)
    drawn = leading(rng.sample(utterances, len(utterances)), lambda u: u.seconds, POOL_SECONDS)
    speech = [samples for _, samples in backbone.inputs(drawn)]
    rate, longest = round(backbone.rate_of(speech[0])), max(speech, key=len)
    size = round(rate * rng.uniform(*SHORT_SECONDS))
    start = rng.randrange(max(1, len(longest) - size))

    def pooled(stretches: list[np.ndarray]) -> list[PooledStats]:
        ordered = sorted((own for own in stretches if np.ptp(own) > 0), key=len, reverse=True)
        usable = [(own, mel) for own in ordered if (mel := backbone.features(own)) is not None]
        frames = [backbone.subsample(features) for _, features in usable]
        heard = zip(backbone.encode_blocks(frames, candidate_blocks(backbone)), usable, strict=True)
        return [pool_blocks(outputs, samples, rate) for (outputs, _), (samples, _) in heard]

    # A whole recording is heard at the usual level, and a single utterance at its own.
    if not (whole := pooled([at_usual_level(samples, rate) for samples in speech])):
        return None
    rows = [merge(whole)]
    rows += pooled([longest[start : start + size]]) if size < 0.8 * len(longest) else ()
    rows += pooled(speech[:1]) if len(speech) > 1 else ()
    return PooledStats(*(part.cpu() for part in stacked(rows)))


class _Rows(NamedTuple):
    """Stretches of speech. The first ones are each speaker's longest, in the speakers' order."""

    features: Tensor  # (rows, blocks, 2 * width)
    frames: Tensor
    points: Tensor
    groups: Tensor


def _rows_of(speakers: Sequence[HeardSpeaker]) -> _Rows:
    rows = [
        (speaker, speaker.stats.row(number))
        for number in range(max(len(speaker.stats.frames) for speaker in speakers))
        for speaker in speakers
        if number < len(speaker.stats.frames)
    ][: max(MOST_ROWS, len(speakers))]
    return _Rows(
        torch.cat([means_and_deviations(stats) for _, stats in rows]),
        torch.cat([stats.frames for _, stats in rows]),
        torch.from_numpy(unit_vectors([speaker.place for speaker, _ in rows])),
        torch.tensor([speaker.group for speaker, _ in rows]),
    )


def _block_sets(count: int) -> list[range]:
    """Positions among the blocks: all, each half and the middle. The cheapest comes first."""
    half, quarter = count // 2, count // 4
    sets = (range(count - half), range(quarter, count - quarter), range(half, count), range(count))
    return list(dict.fromkeys(sets))


def _standardised(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    deviation, mean = torch.std_mean(features, dim=0)
    deviation = deviation + 0.01 * deviation.mean() + 1e-9
    return (features - mean) / deviation, mean, deviation


def _held_out(inverse: Tensor, targets: Tensor, sets: Sequence[Tensor]) -> list[Tensor]:
    """Exactly what a ridge that was fitted without each set of rows predicts for them."""
    duals = inverse @ targets
    return [targets[own] - torch.linalg.solve(inverse[own][:, own], duals[own]) for own in sets]


class Trial(NamedTuple):
    blocks: range
    penalty: float
    width_km: float
    power: float
    points: Tensor  # of each row, held out
    spreads: Tensor
    error_km: float  # the mean over speakers


class _Problem:
    def __init__(self, speakers: Sequence[HeardSpeaker]) -> None:
        self.rows, self.count = _rows_of(speakers), len(speakers)
        groups = {speaker.place: speaker.group for speaker in speakers}
        self.places = sorted(groups)[:: math.ceil(len(groups) / MOST_ANCHORS)]
        self.anchors = torch.from_numpy(unit_vectors(self.places))
        self._anchor_groups = torch.tensor([groups[place] for place in self.places])
        self.spacing_km = max(0.1, float(arcs_km(self.anchors, self.anchors).median()))
        # A short stretch is noisier, so it weighs less.
        self.noise = (self.rows.frames[: self.count].median() / self.rows.frames).double()

    def features(self, blocks: range) -> tuple[Tensor, Tensor, Tensor]:
        return _standardised(self.rows.features[:, blocks.start : blocks.stop].flatten(1))

    def kernel(self, blocks: range) -> Tensor:
        features = self.features(blocks)[0]
        return (features @ features.T).double() / features.size(1) + BIAS_VARIANCE

    def inverse(self, kernel: Tensor, penalty: float) -> Tensor:
        return torch.cholesky_inverse(torch.linalg.cholesky(kernel + (penalty * self.noise).diag()))

    def targets(self, width_km: float) -> Tensor:
        """A bump around each row's place. Crowded parts of the map count for less."""
        if not width_km:
            return self.rows.points
        bumps = (-(arcs_km(self.rows.points, self.anchors) / width_km).square() / 2).exp()
        return bumps / bumps.mean(dim=0).clamp(min=1e-9).sqrt()

    def outputs(self, inverse: Tensor, width_km: float, sets: Sequence[Tensor]) -> Tensor:
        """For the rows of each set in turn, on a map without that set's places."""
        maps = _held_out(inverse, self.targets(width_km), sets)
        if not width_km:
            return torch.cat(maps)
        unknown = (torch.isin(self._anchor_groups, self.rows.groups[own]) for own in sets)
        return torch.cat([own.masked_fill(at, 0) for own, at in zip(maps, unknown, strict=True)])

    def trials(self) -> Iterator[Trial]:
        groups = self.rows.groups
        sets = [(groups == group).nonzero()[:, 0] for group in groups.unique()]
        order = torch.cat(sets).argsort()
        for blocks in _block_sets(self.rows.features.size(1)):
            kernel = self.kernel(blocks)
            for penalty in PENALTIES:
                inverse = self.inverse(kernel, penalty)
                for width_km in (width * self.spacing_km for width in WIDTHS):
                    outputs = self.outputs(inverse, width_km, sets)[order]
                    for power in POWERS if width_km else POWERS[:1]:
                        points, spreads = read_off(outputs, self.anchors, width_km, power)
                        error = errors_km(points, self.rows.points)[: self.count].mean()
                        yield Trial(blocks, penalty, width_km, power, points, spreads, float(error))

    def edge_km(self, inverse: Tensor, best: Trial) -> float:
        """The radius for speakers from further out: on each side, the outermost go unheard."""
        points, groups = self.rows.points[: self.count], self.rows.groups
        across = torch.linalg.svd(self.anchors - self.anchors.mean(dim=0), full_matrices=False).Vh
        sets = []
        for angle in np.arange(CAP_BEARINGS) * 2 * math.pi / CAP_BEARINGS:
            reach = points @ (math.cos(angle) * across[0] + math.sin(angle) * across[1])
            outermost = groups[: self.count][reach >= reach.quantile(1 - CAP_SHARE)]
            sets.append(torch.isin(groups, outermost).nonzero()[:, 0])
        outputs, rows = self.outputs(inverse, best.width_km, sets), torch.cat(sets)
        found, _ = read_off(outputs, self.anchors, best.width_km, best.power)
        return float(errors_km(found, self.rows.points[rows])[rows < self.count].quantile(COVERAGE))


def _fit_powers(law: PowerLaw, wanted: Tensor, *values: Tensor) -> Tensor:
    """By least squares on the logarithms. Returns the ratios of `wanted` to the law."""
    logs = torch.stack([own.float().log() for own in values], dim=1)
    law.limits = torch.stack([logs.amin(dim=0) - 1, logs.amax(dim=0)])
    centred, steadying = logs - logs.mean(dim=0), torch.eye(len(values))
    wanted = wanted.float().clamp(min=1e-3)
    law.powers = torch.linalg.solve(centred.T @ centred + steadying, centred.T @ wanted.log())
    ratios: Tensor = wanted / law(*values)
    return ratios


def _components(features: Tensor) -> Tensor:
    count = min(COMPONENTS, *features.shape)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        _, values, vectors = torch.svd_lowrank(features, count, niter=4)
    variances = values.square() / len(features)
    scaled: Tensor = vectors * (variances / (variances + SHRINKAGE)).sqrt()
    return scaled


def _fit_familiarity(head: RidgeHead, rows: _Rows, blocks: range) -> None:
    features, distances = rows.features[:, blocks.start : blocks.stop].flatten(1), rows.frames * 0
    folds = rows.groups.unique(return_inverse=True)[1] % FOLDS
    for is_held in (folds == fold for fold in folds.unique()):
        known, mean, deviation = _standardised(features[~is_held])
        held = (features[is_held] - mean) / deviation
        distances[is_held] = distance_from(_components(known), held)
    ratios = _fit_powers(head.most_distance, distances, rows.frames)
    # The limit stops rising for the shortest speech, or a snatch of anything would pass.
    head.most_distance.limits[0] = rows.frames.quantile(SHORTEST_SHARE).log()
    head.most_distance.log_scale = (FAMILIAR_MARGIN * ratios.quantile(FAMILIAR_SHARE)).log()


def _fit_radius(head: RidgeHead, problem: _Problem, best: Trial) -> None:
    """Split conformal: the quantile is raised for the finite number of places."""
    rows, is_whole = problem.rows, slice(problem.count)
    errors = errors_km(best.points, rows.points)
    ratios = _fit_powers(head.radius, errors, best.spreads, rows.frames)
    least_radii = head.edge_km * nearness_to_edge(best.points, problem.anchors)
    ratios[errors <= least_radii] = ratios.min()  # held at any scale
    level = min(1.0, COVERAGE * (1 + 1 / len(rows.groups.unique())))
    head.radius.log_scale = ratios[is_whole].quantile(level, interpolation="higher").log()


@torch.inference_mode()
def fit_ridge(speakers: Sequence[HeardSpeaker], blocks: Sequence[int]) -> tuple[RidgeHead, Tensor]:
    """The head, and where it puts each speaker when their place is held out, as unit vectors.

    `blocks` are those that the speakers' statistics cover.
    """
    problem = _Problem(speakers)
    best = min(problem.trials(), key=lambda trial: trial.error_km)
    features, mean, deviation = problem.features(best.blocks)
    components, read = _components(features), [blocks[position] for position in best.blocks]
    shape = len(problem.places), components.size(1)
    settings = RidgeSettings(read, *shape, best.width_km, best.power)
    head = RidgeHead(problem.rows.features.size(2) // 2, settings)
    inverse = problem.inverse(problem.kernel(best.blocks), best.penalty)
    duals = inverse @ problem.targets(best.width_km)
    head.mean, head.deviation, head.components = mean, deviation, components.contiguous()
    head.weight = features.T @ duals.float() / features.size(1)
    head.bias, head.anchors = BIAS_VARIANCE * duals.sum(dim=0).float(), torch.tensor(problem.places)
    head.edge_km = torch.tensor(problem.edge_km(inverse, best))
    _fit_radius(head, problem, best)
    _fit_familiarity(head, problem.rows, best.blocks)
    return head, best.points[: len(speakers)]
