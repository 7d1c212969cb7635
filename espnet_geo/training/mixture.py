"""Compositional training: each epoch, new pairs from two corpora among the recorded utterances."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from espnet2.iterators.abs_iter_factory import AbsIterFactory

from espnet_geo.corpus.compose import draw_pairs, evenly
from espnet_geo.corpus.speech import load_features
from espnet_geo.formats import kaldi


@dataclass(frozen=True)
class Mixture:
    """Three folders of stored features."""

    recorded: str
    first: str
    second: str
    ratio: float  # composed examples for each recorded one
    features_per_second: float
    max_seconds: float
    space: list[int]  # the tokens between two words, if there are any


class MixedExamples:
    """A key is a running number and the parts' indices, as in `7_12_930`."""

    def __init__(self, mixture: Mixture) -> None:
        self._mixture, self._sizes = mixture, []
        self._entries: list[tuple[str, str]] = []
        frames = []
        for folder in map(Path, (mixture.first, mixture.second, mixture.recorded)):
            features, texts = kaldi.Table(folder / "feats.scp"), kaldi.Table(folder / "text_int")
            shapes = kaldi.Table(folder / "speech_shape")
            self._entries += [(features[key], texts[key]) for key in features]
            frames += [int(shapes[key].partition(",")[0]) for key in features]
            self._sizes.append(len(features))
        self._frames = np.array(frames)

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, int]:
        """The keys of an epoch, with their numbers of frames."""
        mixture, (first, second, recorded) = self._mixture, self._sizes
        composed = round(count * mixture.ratio / (1 + mixture.ratio))
        seconds = self._frames[: first + second] / mixture.features_per_second
        examples = [
            *draw_pairs(seconds, first, composed, mixture.max_seconds, rng),
            *(first + second + evenly(recorded, count - composed, rng))[:, None],
        ]
        return {
            "_".join(map(str, (number, *parts))): int(self._frames[parts].sum())
            for number, parts in enumerate(examples)
        }

    def __getitem__(self, key: str) -> tuple[str, dict[str, np.ndarray]]:
        entries, texts = zip(*(self._entries[int(n)] for n in key.split("_")[1:]), strict=True)
        ids = " ".join(["", *map(str, self._mixture.space), ""]).join(texts).split()
        speech = np.concatenate([*map(load_features, entries)])
        return key, {"speech": speech, "text": np.array(ids, np.int64)}


class MixedEpochs(AbsIterFactory):  # type: ignore[misc]
    def __init__(
        self, examples: MixedExamples, count: int, seed: int, batch: Callable[[dict[str, int]], Any]
    ) -> None:
        """`batch` makes ESPnet's own factory for some keys."""
        self._examples, self._count, self._seed, self._batch = examples, count, seed, batch

    def build_iter(self, epoch: int, shuffle: bool | None = None) -> Any:
        keys = self._examples.draw(self._count, np.random.default_rng([self._seed, epoch]))
        return self._batch(keys).build_iter(epoch, shuffle)
