"""An utterance's input to a model: its samples, or its stored features."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from omniio import kaldi as archives

from espnet_geo.audio.reading import read_stretch, seekable
from espnet_geo.errors import InputError, first_line
from espnet_geo.formats.utterance import Utterance
from espnet_geo.grouping import group_by

FEATURES_PER_SECOND = 100  # Kaldi's frame shift


def load_features(entry: str) -> np.ndarray:
    """(frames, bins) from a line of feats.scp."""
    try:
        matrix = archives.load_mat(entry)
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(
            f"cannot read the features {entry}: {first_line(error)}; "
            "write them anew with copy-feats, or remove feats.scp to use the audio"
        ) from error
    if not isinstance(matrix, np.ndarray) or matrix.ndim != 2:
        raise InputError(f"{entry} is no matrix of frames by bins")
    return matrix


def archives_behind(entries: Iterable[str]) -> set[Path]:
    names = {entry.rpartition(":")[0] or entry for entry in entries if entry[-1:] not in "|"}
    return set(map(Path, names))


def store_features(ark: BinaryIO, key: str, matrix: np.ndarray) -> int:
    """Append to an open archive, and return the offset for feats.scp."""
    # An entry is the id, a space, and the matrix that the offset points to.
    offset = ark.tell() + len(key.encode()) + 1
    archives.save_ark(ark, {key: matrix})
    return offset


def waveforms(utterances: Iterable[Utterance], rate: int) -> Iterator[tuple[Utterance, np.ndarray]]:
    """Each utterance's samples, a recording at a time, so that a pipe runs once."""
    for audio, stretches in group_by(utterances, lambda utterance: utterance.audio).items():
        if audio is None:
            raise InputError(f"{stretches[0].where}: has only features, and the model takes audio")
        with seekable(audio, rate) as sound:
            for utterance in stretches:
                try:
                    yield utterance, read_stretch(sound, rate, utterance.start, utterance.end)
                except InputError as error:
                    raise InputError(f"{utterance.where}: {error}") from error
