"""The registry of heads, which predict a place from the encoder's frames. It needs no torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from espnet_geo.nn.heads.base import Head

RIDGE = "ridge"
# The heads are trained on at most this much, and the paper gains little past half of it.
POOL_SECONDS = 60.0


@dataclass(frozen=True)
class HeadSettings:
    pooling_heads: int = 2
    scorer_hidden: int = 160  # makes the paper's 150k parameters on a 512-wide encoder
    hidden: int = 64
    block: int | None = None  # the encoder block that it reads, from 1; None is the last


@dataclass(frozen=True)
class RidgeSettings:
    blocks: Sequence[int] = ()  # of the encoder, from 1
    anchors: int = 0  # the places of its heat map
    components: int = 0
    width_km: float = 0.0  # of the bumps that the heat map learns; 0 for no heat map
    power: float = 1.0  # sharpens the heat map


@dataclass(frozen=True)
class HeadChoice:
    """What the heads of one run are good for, by their errors on held-out places."""

    best: str | None  # it places whole speakers; None if no head can be trusted
    failed: Sequence[str] = ()  # these report no place
    uncalibrated: Sequence[str] = ()  # and these no radius
    reason: str = ""


class HeadKind(NamedTuple):
    title: str
    part: str  # its name in a bundle
    module: str  # in this folder; training is redone when its code changes
    build: Callable[[int, Any], "Head"]  # from the encoder's width and its settings
    settings: HeadSettings | RidgeSettings = HeadSettings()
    is_early: bool = False  # it reads an early block of the encoder


def _crh(width: int, settings: HeadSettings) -> "Head":
    from espnet_geo.nn.heads.crh import Crh

    return Crh(width, settings)


def _distribution(width: int, settings: HeadSettings) -> "Head":
    from espnet_geo.nn.heads.distribution import DistributionHead

    return DistributionHead(width, settings)


def _ridge(width: int, settings: RidgeSettings) -> "Head":
    from espnet_geo.nn.heads.ridge import RidgeHead

    return RidgeHead(width, settings)


_WIDE = HeadSettings(pooling_heads=8, scorer_hidden=128, hidden=128)
HEADS = {
    "crh": HeadKind("CRH", "head", "crh", _crh),
    "early": HeadKind("Early CRH", "early_head", "crh", _crh, is_early=True),
    "distribution": HeadKind(
        "Distribution head", "distribution_head", "distribution", _distribution, _WIDE
    ),
    RIDGE: HeadKind("Ridge head", "ridge_head", "ridge", _ridge, RidgeSettings()),
}
# These are trained by gradient descent, on the encoder's stored frames.
NEURAL_HEADS = {name: kind for name, kind in HEADS.items() if name != RIDGE}
