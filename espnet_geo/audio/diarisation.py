"""Who speaks when: speaker embeddings of short windows, clustered and then smoothed."""

import math
import warnings
from collections.abc import Iterator, Sequence
from itertools import batched, pairwise
from typing import NamedTuple

import numpy as np
from scipy.cluster.vq import kmeans2

from espnet_geo.audio import voices
from espnet_geo.audio.level import FRAME_SECONDS, frame_powers
from espnet_geo.audio.vad import MARGIN_SECONDS, Span
from espnet_geo.audio.waveform import InMemory, Waveform
from espnet_geo.grouping import group_by

HOP_SECONDS = 0.4
FIRST_CLUSTERS, WINDOWS_A_CLUSTER, MOST_CLUSTERED = 16, 6, 4000
# Two clusters are one speaker under this cosine distance. The mean of few windows is unsure, and a
# cluster with little of the speech may be laughter or shouting, so those must lie further off.
SAME_SPEAKER, FOR_FEW_WINDOWS, FOR_SMALL_SHARE = 0.085, 1.0, 0.0015
SWITCH_COST = 0.08  # in cosine similarity, where there is no pause


class Turn(NamedTuple):
    start: float
    end: float
    speaker: int  # from 0, for the one who speaks most


def _windows(span: Span) -> list[Span]:
    margin = min(0.75 * MARGIN_SECONDS, (span[1] - span[0]) / 4)
    start, end = span[0] + margin, span[1] - margin
    spare = max(0, end - start - voices.WINDOW_SECONDS)
    starts = np.linspace(start, start + spare, math.ceil(spare / HOP_SECONDS) + 1).tolist()
    return [(own, min(end, own + voices.WINDOW_SECONDS)) for own in starts]


def _centroids(embeddings: np.ndarray, labels: np.ndarray) -> np.ndarray:
    means = np.stack([embeddings[labels == label].mean(axis=0) for label in np.unique(labels)])
    return np.asarray(means / (np.linalg.norm(means, axis=1, keepdims=True) + 1e-9))


def _nearest(embeddings: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Labels from 0, with none unused."""
    return np.unique((embeddings @ centroids.T).argmax(axis=1), return_inverse=True)[1]


def cluster(embeddings: np.ndarray, speakers: int | None) -> np.ndarray:
    """Each speaker's centroid. Many small clusters are merged, the nearest first."""
    embeddings = embeddings[:: math.ceil(len(embeddings) / MOST_CLUSTERED)]
    first = max(
        speakers or 1, min(FIRST_CLUSTERS + (speakers or 0), len(embeddings) // WINDOWS_A_CLUSTER)
    )
    with warnings.catch_warnings(action="ignore"):  # of clusters that stay empty
        labels = kmeans2(embeddings, min(first, len(embeddings)), minit="++", rng=0)[1]
    while True:
        for _ in range(2):
            labels = _nearest(embeddings, _centroids(embeddings, labels))
        centroids, counts = _centroids(embeddings, labels), np.bincount(labels)
        unsure = FOR_FEW_WINDOWS / counts + FOR_SMALL_SHARE * len(labels) / counts
        distances = 1 - centroids @ centroids.T - unsure[:, None] - unsure
        np.fill_diagonal(distances, np.inf)
        if len(centroids) <= (speakers or 1) or (not speakers and distances.min() > SAME_SPEAKER):
            return centroids
        one, other = np.unravel_index(distances.argmin(), distances.shape)
        smaller = one if counts[one] < counts[other] else other
        # It goes to its likest, which need not be the other of the pair.
        likeness = np.where(np.arange(len(counts)) == smaller, -1, centroids @ centroids[smaller])
        labels[labels == smaller] = likeness.argmax()


def _smoothed(similarities: np.ndarray) -> list[int]:
    """The best speaker for each window of one span, by Viterbi."""
    scores, sources = similarities[0], []
    for row in similarities[1:]:
        switched = scores.max() - SWITCH_COST
        sources.append(np.where(scores >= switched, np.arange(len(row)), scores.argmax()))
        scores = np.maximum(scores, switched) + row
    path = [int(scores.argmax())]
    for source in reversed(sources):
        path.append(int(source[path[-1]]))
    return path[::-1]


def _quietest(sound: Waveform, around: float) -> float:
    """A change of speaker falls where no word is cut."""
    first, last = (round((around + side * 0.95 * HOP_SECONDS) * sound.rate) for side in (-1, 1))
    powers = frame_powers(InMemory(sound.read(first, last), sound.rate))
    smooth = np.convolve(powers, np.ones(3), "valid")
    return round(first / sound.rate + (int(smooth.argmin()) + 1.5) * FRAME_SECONDS, 3)


def _turns(sound: Waveform, span: Span, windows: list[Span], path: list[int]) -> Iterator[Turn]:
    start = span[0]
    for (one, speaker), (other, following) in pairwise(zip(windows, path, strict=True)):
        if following != speaker and (cut := _quietest(sound, (one[1] + other[0]) / 2)) > start:
            yield Turn(start, cut, speaker)
            start = cut
    yield Turn(start, span[1], path[-1])


def find_turns(
    sound: Waveform, spans: Sequence[Span], speakers: int | None = None, may_cut: bool = True
) -> list[Turn]:
    """The spans of speech by speaker, cut where that changes. `speakers` is their number."""
    if speakers == 1 or not spans:
        return [Turn(*span, 0) for span in spans]
    windows = list(map(_windows, spans))
    ends = (round(t * sound.rate) for own in windows for window in own for t in window)
    embeddings = voices.embed(
        sound.read(first, max(last, first + 1)) for first, last in batched(ends, 2)
    )
    similarities = embeddings @ cluster(embeddings, speakers).T
    by_span = np.split(similarities, np.cumsum([len(own) for own in windows])[:-1])
    turns: list[Turn] = []
    for span, own, scores in zip(spans, windows, by_span, strict=True):
        path = _smoothed(scores) if may_cut else [int(scores.sum(axis=0).argmax())] * len(own)
        turns += _turns(sound, span, own, path)
    seconds = {
        n: sum(t.end - t.start for t in own)
        for n, own in group_by(turns, lambda t: t.speaker).items()
    }
    order = sorted(seconds, key=lambda speaker: -seconds[speaker])
    return [turn._replace(speaker=order.index(turn.speaker)) for turn in turns]
