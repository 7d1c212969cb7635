"""The frozen encoder's output, stored once and read from disk in every epoch of the head.

It is one float16 file with each speaker's utterances in a row, so that any stretch of a speaker
is a single slice. At the paper's size, 411 hours take 38 GB of disk and no more memory than one.
"""

import json
from collections.abc import Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from espnet_geo.backbones.base import Backbone
from espnet_geo.data.utterance import Utterance, group_by
from espnet_geo.files import read_json, replacing, write_text
from espnet_geo.geo.places import Place
from espnet_geo.progress import progress

UTTERANCES_AT_ONCE = 64


class Speaker(NamedTuple):
    first_frame: int
    frames: int
    place: Place


@torch.inference_mode()
def write_cache(
    path: Path,
    backbone: Backbone,
    utterances: Sequence[Utterance],
    features: Mapping[str, np.ndarray],
    block: int | None = None,
) -> None:
    """Write `path` and its index, `path.json`. Utterances without features are left out."""
    present = (utterance for utterance in utterances if utterance.id in features)
    groups = group_by(present, lambda utterance: (utterance.speaker, utterance.known_place))
    speakers, total, seconds = [], 0, 0.0
    with replacing(path) as scratch, scratch.open("wb") as file:
        for (_, place), said in progress(f"encoding {path.stem} speakers", groups.items()):
            first_frame = total
            for batch in batched(said, UTTERANCES_AT_ONCE):
                inputs = sorted(
                    (torch.tensor(features[u.id]) for u in batch), key=len, reverse=True
                )
                seconds += sum(map(len, inputs)) / backbone.features_per_second
                frames = [backbone.subsample(utterance) for utterance in inputs]
                encoded = torch.cat(backbone.listen(frames, block))
                file.write(encoded.half().cpu().numpy().data)
                total += len(encoded)
            speakers.append(Speaker(first_frame, total - first_frame, place))
    index = {"width": backbone.width, "frames_per_second": total / seconds, "speakers": speakers}
    write_text(path.with_suffix(".json"), json.dumps(index))


class EncoderCache:
    def __init__(self, path: Path) -> None:
        index = read_json(path.with_suffix(".json"))
        self.frames = np.memmap(path, np.float16, "r").reshape(-1, index["width"])
        self.frames_per_second: float = index["frames_per_second"]
        self.speakers = [
            Speaker(first, count, Place(*place)) for first, count, place in index["speakers"]
        ]
