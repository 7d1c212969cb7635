"""Praat's long TextGrid."""

from typing import Any

from praatio.utilities.textgrid_io import getTextgridAsStr

from espnet_geo.data.readers.textgrid import parse_textgrid
from espnet_geo.interviews.inputs import Annotation
from espnet_geo.interviews.interview import Interview
from espnet_geo.interviews.writers.tiers import new_tiers


def as_textgrid(interview: Interview, original: Annotation | None) -> str:
    grid: dict[str, Any] = {"xmax": 0, "tiers": []}
    grid |= parse_textgrid(original.transcript.path) if original else {}
    grid |= {"xmin": 0, "xmax": max(grid["xmax"], interview.seconds)}
    for own in new_tiers(interview, [tier["name"] for tier in grid["tiers"]]):
        layers = (
            [(segment.start, segment.end, segment.text) for segment in own.segments],
            [(word.start, word.end, word.text) for word in own.words],
            [(word.start, word.end, f"{word.confidence:.2f}") for word in own.words],
        )
        for name, entries in zip(own.names, layers, strict=False):
            times = {"xmin": 0, "xmax": grid["xmax"]}
            grid["tiers"].append(
                {"class": "IntervalTier", "name": name, "entries": entries} | times
            )
    return str(getTextgridAsStr(grid, "long_textgrid", True, minimumIntervalLength=None))
