"""The frozen encoder's output, stored once and read from disk in every epoch of the head.

Each float16 file has its speakers' utterances in a row, so that any stretch of a speaker
is a single slice. At the paper's size, 411 hours take 38 GB of disk and no more memory than one.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from espnet_geo.backbones.base import Backbone
from espnet_geo.files import read_json, replacing, write_text
from espnet_geo.formats.utterance import Utterance
from espnet_geo.geo.places import Place
from espnet_geo.grouping import group_by

UTTERANCES_AT_ONCE = 64


class CachedSpeaker(NamedTuple):
    first_frame: int
    frames: int
    place: Place
    file: str


def by_speaker(utterances: Iterable[Utterance]) -> list[list[Utterance]]:
    return list(group_by(utterances, lambda u: (u.speaker, u.known_place)).values())


@torch.inference_mode()
def encode_speakers(
    path: Path,
    backbone: Backbone,
    speakers: Sequence[Sequence[Utterance]],
    features: Mapping[str, np.ndarray],
    block: int | None = None,
) -> Iterator[tuple[CachedSpeaker, float]]:
    """Write one file. Yields each speaker with their seconds of speech."""
    total = 0
    with replacing(path) as scratch, scratch.open("wb") as file:
        for utterances in speakers:
            first_frame, seconds = total, 0.0
            for batch in batched(utterances, UTTERANCES_AT_ONCE):
                inputs = [torch.tensor(features[utterance.id]) for utterance in batch]
                inputs.sort(key=len, reverse=True)
                seconds += sum(map(len, inputs)) / backbone.features_per_second
                frames = backbone.subsample_all(inputs)
                encoded = torch.cat(backbone.encode_unadapted(frames, block))
                file.write(encoded.half().cpu().numpy().data)
                total += len(encoded)
            place = utterances[0].known_place
            yield CachedSpeaker(first_frame, total - first_frame, place, path.name), seconds


def write_index(path: Path, width: int, encoded: Iterable[tuple[CachedSpeaker, float]]) -> None:
    speakers, seconds = zip(*encoded, strict=True)
    rate = sum(speaker.frames for speaker in speakers) / sum(seconds)
    write_text(path, json.dumps({"width": width, "frames_per_second": rate, "speakers": speakers}))


class EncoderCache:
    def __init__(self, path: Path) -> None:
        index = read_json(path)
        self.width: int = index["width"]
        self.frames_per_second: float = index["frames_per_second"]
        self.speakers = [
            CachedSpeaker(first, count, Place(*place), file)
            for first, count, place, file in index["speakers"]
        ]
        self._files = {
            name: np.memmap(path.with_name(name), np.float16, "r").reshape(-1, self.width)
            for name in {speaker.file for speaker in self.speakers}
        }

    def frames_of(self, speaker: CachedSpeaker) -> np.ndarray:
        return self._files[speaker.file][speaker.first_frame :][: speaker.frames]
