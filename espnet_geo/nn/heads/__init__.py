"""The registry of heads, which predict a place from the encoder's frames. It needs no torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from espnet_geo.nn.heads.base import Head


@dataclass(frozen=True)
class HeadSettings:
    pooling_heads: int = 2
    scorer_hidden: int = 160  # makes the paper's 150k parameters on a 512-wide encoder
    hidden: int = 64
    block: int | None = None  # the encoder block that it reads, from 1; None is the last


class HeadKind(NamedTuple):
    title: str
    part: str  # its name in a bundle
    module: str  # in this folder; training is redone when its code changes
    build: Callable[[int, HeadSettings], "Head"]  # from the encoder's width
    settings: HeadSettings = HeadSettings()
    is_early: bool = False  # it reads an early block of the encoder


def _crh(width: int, settings: HeadSettings) -> "Head":
    from espnet_geo.nn.heads.crh import Crh

    return Crh(width, settings)


def _distribution(width: int, settings: HeadSettings) -> "Head":
    from espnet_geo.nn.heads.distribution import DistributionHead

    return DistributionHead(width, settings)


_WIDE = HeadSettings(pooling_heads=8, scorer_hidden=128, hidden=128)
HEADS = {
    "crh": HeadKind("CRH", "head", "crh", _crh),
    "early": HeadKind("Early CRH", "early_head", "crh", _crh, is_early=True),
    "distribution": HeadKind(
        "Distribution head", "distribution_head", "distribution", _distribution, _WIDE
    ),
}
