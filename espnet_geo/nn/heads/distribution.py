"""A head that gives a distribution over places: a Gaussian mixture, with a calibrated radius."""

import torch
from torch import Tensor, nn

from espnet_geo.geo.bounds import Bounds
from espnet_geo.nn.heads import HeadSettings
from espnet_geo.nn.heads.base import Head, PooledStats, attend

COMPONENTS = 3
COVERAGE = 0.9
DROPOUT = 0.15
USUAL_FRAMES = 250  # about 10 s
# A component's spread, as a share of the bounding box's longer half-span.
USUAL_SPREAD, LEAST_SPREAD = 0.2, 0.01


class DistributionHead(Head):
    has_radius = True
    half_span_km: Tensor
    radius_scale: Tensor
    radius_power: Tensor

    def __init__(self, width: int, settings: HeadSettings) -> None:
        super().__init__(width, settings)
        features = settings.scorer_hidden
        self.listener = nn.Sequential(nn.Dropout(DROPOUT), nn.Linear(width, features), nn.ReLU())
        self.scorer = nn.Linear(features, settings.pooling_heads)
        self.mixer = nn.Sequential(
            nn.LayerNorm(features),
            nn.Linear(features, settings.hidden),
            nn.GELU(),
            nn.Linear(settings.hidden, 5 * COMPONENTS),
        )
        # The spread falls with a power of the duration, which a mean over frames does not show.
        self.sharpening = nn.Parameter(torch.zeros(()))
        self.register_buffer("half_span_km", torch.ones(2))
        self.register_buffer("radius_scale", torch.ones(()))
        self.register_buffer("radius_power", torch.zeros(()))

    def set_bounds(self, bounds: Bounds) -> None:
        self.half_span_km = torch.tensor(bounds.half_span_km)

    def pool(self, frames: Tensor, lengths: Tensor) -> PooledStats:
        hidden = self.listener(frames)
        means, log_weights, _ = attend(hidden, self.scorer(hidden), lengths)
        # Each pooling head keeps its own slice of the features.
        own = means.unflatten(2, (means.size(1), -1)).diagonal(dim1=1, dim2=2).mT
        return PooledStats(own, log_weights, lengths)

    def mixture(self, stats: PooledStats) -> tuple[Tensor, Tensor, Tensor]:
        """Log weights (stretches, components); centres and spreads (..., 2), in km."""
        outputs = self.mixer(stats.means.flatten(1)).unflatten(1, (COMPONENTS, 5))
        narrowing = (stats.frames / USUAL_FRAMES)[:, None, None] ** -self.sharpening
        spreads = USUAL_SPREAD * nn.functional.softplus(outputs[..., 3:]) * narrowing + LEAST_SPREAD
        centres = outputs[..., 1:3] * self.half_span_km
        return outputs[..., 0].log_softmax(dim=1), centres, spreads * self.half_span_km.max()

    def point(self, stats: PooledStats) -> Tensor:
        log_weights, centres, _ = self.mixture(stats)
        return ((log_weights.exp()[..., None] * centres).sum(1) / self.half_span_km).clamp(-1, 1)

    def radius_km(self, stats: PooledStats) -> Tensor:
        """The root mean square distance from the point, scaled as `calibrate` found."""
        log_weights, centres, spreads = self.mixture(stats)
        offsets = centres - (self.point(stats) * self.half_span_km)[:, None]
        squared = (offsets.square() + spreads.square()).sum(dim=2)
        scale = self.radius_scale * (stats.frames / USUAL_FRAMES) ** self.radius_power
        return scale * (log_weights.exp() * squared).sum(dim=1).sqrt()

    def loss(self, stats: PooledStats, targets: Tensor) -> Tensor:
        log_weights, centres, spreads = self.mixture(stats)
        misses = (centres - (targets * self.half_span_km)[:, None]) / spreads
        log_densities = -(misses.square() / 2 + spreads.log()).sum(dim=2)
        return -(log_weights + log_densities).logsumexp(dim=1).mean()

    def calibrate(self, errors_km: Tensor, radii_km: Tensor, frames: Tensor) -> None:
        """Fit the radius's scale, as a power of the duration, to hold COVERAGE of these errors."""
        powers = torch.arange(-20, 21)[:, None] / 50
        log_durations = (frames / USUAL_FRAMES).log()
        ratios = (errors_km / radii_km).clamp(min=1e-6).log() - powers * log_durations
        scales = ratios.quantile(COVERAGE, dim=1, keepdim=True, interpolation="higher")
        # The loss of quantile regression. Of equal powers, the one nearest 0 is taken.
        losses = ((ratios - scales) * (COVERAGE - (ratios < scales).double())).mean(dim=1)
        best = (losses + 1e-4 * powers[:, 0].abs()).argmin()
        self.radius_scale *= float(scales[best].exp())
        self.radius_power += float(powers[best])
