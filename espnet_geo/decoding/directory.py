"""Decoding whole data sets into ESPnet's `1best_recog` layout."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from espnet_geo.bundle import Bundle
from espnet_geo.data import kaldi
from espnet_geo.data.speech import model_inputs
from espnet_geo.data.utterance import Utterance
from espnet_geo.decoding.recognizer import Recognizer, Transcript
from espnet_geo.errors import InputError, Problems
from espnet_geo.geo.places import Place
from espnet_geo.progress import progress

# Speech is read, sorted by length and decoded in windows of about half an hour.
WINDOW_VALUES = 30_000_000
_TABLES = ("token", "token_int", "score", "coords", "skipped", "text")

log = logging.getLogger(__name__)
Speech = Iterable[tuple[str, np.ndarray]]


def speech_of(utterances: Sequence[Utterance], bundle: Bundle) -> Speech:
    rate = bundle.backbone.sample_rate
    return ((utterance.id, samples) for utterance, samples in model_inputs(utterances, rate))


def places_to_use(
    bundle: Bundle, utt2coords: Path | None, ids: Iterable[str]
) -> dict[str, Place] | None:
    """The given places, if the model uses them. No file means two passes."""
    if utt2coords is None and not bundle.head:
        raise InputError(f"{bundle.backbone.origin}: has no coordinate head; leave out --two_pass")
    if utt2coords is None or not bundle.needs_place:
        return None
    if not utt2coords.exists():
        raise InputError(f"{utt2coords}: is missing; add it, or predict places with --two_pass")
    assert bundle.bounds
    table, problems, places = kaldi.Table(utt2coords), Problems(), {}
    for key in ids:
        with problems.at(f"{utt2coords}: {key}"):
            places[key] = kaldi.place_in(table, key)
            bundle.bounds.check(places[key])
    problems.raise_if_any()
    return places


def _windows(speech: Speech) -> Iterator[dict[str, np.ndarray]]:
    window, size = {}, 0
    for key, samples in speech:
        window[key] = samples
        if (size := size + samples.size) > WINDOW_VALUES:
            yield window
            window, size = {}, 0
    if window:
        yield window


def decode_speech(
    recognizer: Recognizer, speech: Speech, places: Mapping[str, Place] | None
) -> Iterator[tuple[str, Transcript]]:
    for window in _windows(speech):
        keys = list(window)
        given = None if places is None else [places[key] for key in keys]
        for index, transcript in recognizer.decode(list(window.values()), given):
            yield keys[index], transcript


def write_results(
    folder: Path, transcripts: Mapping[str, Transcript], bundle: Bundle, two_pass: bool
) -> None:
    first: dict[str, dict[str, object]] = {"text": {}, "coords": {}} if two_pass else {"text": {}}
    ranks = defaultdict[int, dict[str, dict[str, object]]](dict, {1: first})
    tokens = bundle.backbone.tokens
    for key, transcript in transcripts.items():
        if transcript.skipped:
            log.warning(f"{key}: empty text: {transcript.skipped}")
            first["text"][key] = ""
            first.setdefault("skipped", {})[key] = transcript.skipped
        if two_pass and transcript.place:
            first["coords"][key] = transcript.place
        for rank, (ids, score) in enumerate(transcript.hypotheses, 1):
            lines = {
                "text": tokens.decode(ids),
                "token": " ".join(tokens.names(ids)),
                "token_int": " ".join(map(str, ids)),
                "score": f"{score:.4f}",
            }
            for name, line in lines.items():
                ranks[rank].setdefault(name, {})[key] = line
    # What an earlier run left would pass for a result of this one.
    for name in _TABLES:
        for stale in folder.glob(f"*[0-9]best_recog/{name}"):
            stale.unlink()
    for rank, tables in ranks.items():
        for name, table in tables.items():
            kaldi.write_table(folder / f"{rank}best_recog" / name, table)


def decode_to_folder(
    recognizer: Recognizer,
    speech: Speech,
    ids: Sequence[str],
    utt2coords: Path | None,
    folder: Path,
) -> None:
    """Without `utt2coords`, decode in two passes."""
    places = places_to_use(recognizer.bundle, utt2coords, ids)
    folder.mkdir(parents=True, exist_ok=True)  # fail now, not after the work
    transcripts = dict(progress("decoding", decode_speech(recognizer, speech, places), len(ids)))
    write_results(folder, transcripts, recognizer.bundle, two_pass=utt2coords is None)
    log.info(f"Wrote {folder / '1best_recog' / 'text'}")
