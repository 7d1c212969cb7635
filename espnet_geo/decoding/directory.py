"""Decoding whole data sets into ESPnet's `1best_recog` layout."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from espnet_geo.bundle import Bundle
from espnet_geo.decoding.locator import Location
from espnet_geo.decoding.recognizer import Recognizer, Transcript
from espnet_geo.errors import InputError, Problems
from espnet_geo.files import short_digest, write_json
from espnet_geo.formats import kaldi
from espnet_geo.formats.utterance import Utterance
from espnet_geo.geo.places import OK
from espnet_geo.progress import progress
from espnet_geo.text import clean_text
from espnet_geo.versions import versions

# Speech is read, sorted by length and decoded in windows of about ten minutes.
WINDOW_VALUES = 10_000_000
_TABLES = ("token", "token_int", "score", "coords", "radius", "status", "skipped", "text")
_INTERCTC = "encoder_interctc_layer{}.txt"

log = logging.getLogger(__name__)
Speech = Iterable[tuple[str, np.ndarray]]


def speech_of(utterances: Sequence[Utterance], bundle: Bundle) -> Speech:
    return ((utterance.id, speech) for utterance, speech in bundle.backbone.inputs(utterances))


def given_locations(
    bundle: Bundle, utt2coords: Path, ids: Iterable[str]
) -> dict[str, Location] | None:
    """The file's places, if the model uses any."""
    if not bundle.needs_place:
        return None
    if not utt2coords.exists():
        raise InputError(f"{utt2coords}: is missing; add it, or predict places with --two_pass")
    assert bundle.bounds
    table, problems, locations = kaldi.Table(utt2coords), Problems(), {}
    for key in ids:
        with problems.at(f"{utt2coords}: {key}"):
            bundle.bounds.check(place := kaldi.place_in(table, key))
            locations[key] = Location(place)
    problems.raise_if_any()
    return locations


def groups_for(pool: str, folder: Path, utterances: Sequence[Utterance]) -> dict[str, str]:
    """The `speaker` or the `recording` of each utterance."""
    if pool == "recording":
        return {utterance.id: utterance.session for utterance in utterances}
    table, problems, speakers = kaldi.Table(folder / "utt2spk"), Problems(), {}
    for utterance in utterances:
        with problems.at(utterance.where):
            if not (speaker := clean_text(table.value_for(utterance.id))):
                raise InputError(f"has no speaker in {table.path}; add one")
            speakers[utterance.id] = speaker
    problems.raise_if_any()
    return speakers


def pooled_locations(
    recognizer: Recognizer,
    utterances: Sequence[Utterance],
    groups: Mapping[str, str],
    shown: bool = False,
) -> dict[str, Location]:
    """The first pass, once for each group, whatever the order of the lines."""
    ordered = sorted(utterances, key=lambda u: (u.recording, u.start, u.id))
    speech = speech_of(ordered, recognizer.bundle)
    speech = progress("locating", speech, len(ordered)) if shown else speech
    found = recognizer.locator.pooled((groups[key], samples) for key, samples in speech)
    return {u.id: found[groups[u.id]] for u in utterances if groups[u.id] in found}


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
    recognizer: Recognizer, speech: Speech, locations: Mapping[str, Location] | None
) -> Iterator[tuple[str, Transcript]]:
    for window in _windows(speech):
        keys = list(window)
        given = None if locations is None else [locations.get(key) for key in keys]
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
            # asr.sh joins these four from every job.
            for name, line in {"text": "", "token": "", "token_int": "", "score": "0.0"}.items():
                first.setdefault(name, {})[key] = line
            first.setdefault("skipped", {})[key] = transcript.skipped
        if two_pass and transcript.place:
            first["coords"][key] = transcript.place
        if transcript.status != OK:
            first.setdefault("status", {})[key] = transcript.status
        if transcript.radius_km:
            first.setdefault("radius", {})[key] = transcript.radius_km
        for block, ids in transcript.interctc_ids.items():
            first.setdefault(_INTERCTC.format(block), {})[key] = " ".join(tokens.names(ids))
        for rank, (ids, score) in enumerate(transcript.hypotheses, 1):
            lines = {
                "text": tokens.decode(ids),
                "token": " ".join(tokens.names(ids)),
                "token_int": " ".join(map(str, ids)),
                "score": f"{score:.4f}",
            }
            for name, line in lines.items():
                ranks[rank].setdefault(name, {})[key] = line
    if unplaced := first.get("status"):
        log.warning(f"{len(unplaced)} utterances got no place; 1best_recog/status says why")
    # What an earlier run left would pass for a result of this one.
    for name in (*_TABLES, _INTERCTC.format("*")):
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
    pooled: Callable[[], Mapping[str, Location]] | None = None,
    seen: Callable[[str, str], None] | None = None,
) -> None:
    """Without `utt2coords`, decode in two passes. `pooled` then stands in for the first.

    `seen` gets each id and its text, in place of a progress bar.
    """
    bundle = recognizer.bundle
    if utt2coords is None and not bundle.heads:
        raise InputError(f"{bundle.backbone.origin}: has no coordinate head; leave out --two_pass")
    given = given_locations(bundle, utt2coords, ids) if utt2coords else None
    folder.mkdir(parents=True, exist_ok=True)  # fail now, not after the work
    decoded = decode_speech(recognizer, speech, pooled() if pooled else given)
    transcripts = {}
    for key, transcript in decoded if seen else progress("decoding", decoded, len(ids)):
        transcripts[key] = transcript
        if seen:
            seen(key, transcript.text)
    write_results(folder, transcripts, bundle, not utt2coords)
    listed = short_digest(" ".join(sorted(ids)).encode())
    facts = {"two_pass": not utt2coords, "pooled": bool(pooled), "utterance_ids": listed}
    write_json(folder / "provenance.json", recognizer.settings | facts | {"versions": versions()})
    log.info(f"Wrote {folder / '1best_recog' / 'text'}")
