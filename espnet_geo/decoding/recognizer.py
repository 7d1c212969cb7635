"""Predict, then adapt: speech in, text and place out."""

import copy
import math
import os
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from espnet_geo.audio import vad
from espnet_geo.backbones.base import padded
from espnet_geo.bundle import Bundle
from espnet_geo.decoding import hotwords, word_times
from espnet_geo.decoding.inputs import Audio, excerpts_of, utterance_of
from espnet_geo.decoding.locator import NOWHERE, Location, Locator, usable_features
from espnet_geo.decoding.loops import length_before_loop
from espnet_geo.decoding.options import SearchOptions
from espnet_geo.decoding.search import Hypothesis, beam_search, greedy_ctc
from espnet_geo.errors import InputError, refuse_unknown
from espnet_geo.formats.annotation import Word
from espnet_geo.geo.gazetteer import place_given
from espnet_geo.geo.places import OK, Place
from espnet_geo.grouping import group_by
from espnet_geo.language_models.loading import KINDS
from espnet_geo.nn.adapters import Adapters, Gates
from espnet_geo.nn.device import batch_memory
from espnet_geo.nn.scorers.cached_decoder import CachedDecoder

# Whisper writes a few words for silence or noise. Such a result is checked with the VAD.
NO_SPEECH_PROB, FEW_TOKENS, FEW_TOKENS_A_SECOND = 0.05, 8, 2.5
NO_SPEECH = "no speech"
GivenPlace = tuple[float, float] | str  # a latitude and a longitude, or a town
Locations = Sequence[Location | None]  # None only for speech that is unusable


@dataclass(frozen=True)
class Transcript:
    text: str = ""
    place: Place | None = None  # given or predicted
    hypotheses: tuple[Hypothesis, ...] = ()  # best first
    skipped: str | None = None  # why there is no result
    radius_km: float | None = None  # from a head that gives one
    words: tuple[Word, ...] = ()  # if asked for
    is_cut: bool = False  # it ran into a loop, so speech after its end may have no text
    status: str = OK  # or why no place could be predicted
    interctc_ids: Mapping[int, list[int]] = field(default_factory=dict, hash=False)  # by block


class EncodedBatch(NamedTuple):
    indices: list[int]
    encoded: list[Tensor]
    interctc_ids: list[Mapping[int, list[int]]]
    model: Any  # with the adapters for these utterances
    locations: list[Location]  # empty if there are none


class _Found(NamedTuple):
    nbest: list[Hypothesis]
    decoder: CachedDecoder | None = None
    row: int = 0  # in that decoder's batch


def _adapted(model: Any, adapters: Adapters | None, gates: Gates, rows: slice = slice(None)) -> Any:
    """The model with the adapters on, for those rows of a batch."""
    own = [None if gate is None else gate[rows] for gate in gates]
    return adapters.bind(model, own) if adapters else model


def _layered_search(bundle: Bundle, given: dict[str, Any]) -> dict[str, Any]:
    """The backbone's options, then the bundle's, and then those that are given."""
    search: dict[str, Any] = {}
    for layer in (bundle.backbone.default_search, bundle.search, given):
        if layer.keys() & {"beam_size", "nbest"}:  # which ask for a search
            search["greedy"] = False
        search |= layer
    refuse_unknown("search option", search, [option.name for option in fields(SearchOptions)])
    # Hot words and language models can do little in a narrow beam.
    widths = {"beam_size", "greedy"}
    fuses = any(search.get(f"{name}_weight") != 0 for name in bundle.language_models)
    wants_beam = search.get("hotwords") or (fuses and not bundle.search.keys() & widths)
    is_narrow = search.get("greedy") or search.get("beam_size", math.inf) < hotwords.BEAM_SIZE
    if wants_beam and is_narrow and not given.keys() & widths:
        search |= {"greedy": False, "beam_size": hotwords.BEAM_SIZE}
    return search


class Recognizer:
    """Safe to share between threads."""

    def __init__(self, bundle: Bundle, head: str | None = None, **search: Any) -> None:
        """`search` holds fields of SearchOptions, which override the bundle's."""
        self.bundle, self.head = bundle, head
        if head:
            Locator(bundle, head)  # refuses one that is absent
        self._backbone = backbone = bundle.backbone
        search = _layered_search(bundle, search)
        if not (backbone.has_ctc or backbone.has_decoder):
            raise InputError(f"{backbone.origin}: is only pretrained; train it with `run`")
        if not backbone.is_hybrid:
            only, lacked = (1.0, "attention decoder") if backbone.has_ctc else (0.0, "CTC layer")
            if search.setdefault("ctc_weight", only) != only:
                raise InputError(
                    f"{backbone.origin}: has no {lacked}; search with ctc_weight {only}"
                )
        self.options = SearchOptions(**search)
        if self.options.greedy and not backbone.has_ctc:
            self.options = replace(self.options, greedy=False, beam_size=1)
        terms = self.options.hotwords
        self._hotwords = hotwords.hotwords_for(backbone, terms) if terms else None

    def for_recording(self, language: str | None = None) -> "Recognizer":
        """For one recording: it finds one language, and its places are given."""
        own = copy.copy(self)
        own._backbone = self._backbone.for_recording(language)
        own.bundle, own.head = replace(self.bundle, backbone=own._backbone, heads={}), None
        return own

    def with_options(self, head: str | None = None, **search: Any) -> "Recognizer":
        """Another recogniser on the same model."""
        return Recognizer(
            replace(self.bundle, search=vars(self.options)), head or self.head, **search
        )

    def transcribe(
        self, audio: Audio, sample_rate: int | None = None, place: GivenPlace | None = None
    ) -> Transcript:
        """Transcribe one utterance.

        `audio` is a file, or samples at `sample_rate`. `place` is a latitude and a longitude
        or a town, and without it the place is predicted.
        """
        return self.transcribe_all([audio], sample_rate, None if place is None else [place])[0]

    def transcribe_all(
        self,
        audios: Sequence[Audio],
        sample_rate: int | None = None,
        places: Sequence[GivenPlace] | None = None,
        speakers: Sequence[Hashable] | None = None,
    ) -> list[Transcript]:
        """As `transcribe`, batched. Utterances with one label in `speakers` get one place."""
        if isinstance(audios, str):
            raise InputError("transcribe_all takes a list; use transcribe for one file")
        if places is not None and speakers is not None:
            raise InputError("speakers serve to predict places; give places or speakers")
        for name, labels in (("places", places), ("speakers", speakers)):
            if labels is not None and len(labels) != len(audios):
                raise InputError(f"{len(audios)} utterances came with {len(labels)} {name}")
        samples = [utterance_of(audio, sample_rate, self._backbone) for audio in audios]
        locations: Locations | None = None
        if places is not None:
            locations = [Location(place_given(place, self.bundle.bounds)) for place in places]
        elif speakers is not None:
            pooled = self.locator.pooled(zip(speakers, samples, strict=True))
            locations = [pooled.get(speaker) for speaker in speakers]
        transcripts = dict(self.decode(samples, locations))
        return [transcripts[index] for index in range(len(samples))]

    def locate(self, audio: Audio | Sequence[Audio], sample_rate: int | None = None) -> Location:
        """Place one speaker, with no decoding. `audio` is of any length, or a list of such."""
        locator = Locator(self.bundle, self.head, for_speakers=True)
        if locator.failure:
            raise InputError(locator.failure)
        audios = [audio] if isinstance(audio, str | os.PathLike | np.ndarray | Tensor) else audio
        speech = (part for own in audios for part in excerpts_of(own, sample_rate, self._backbone))
        return locator.pooled((0, samples) for samples in speech).get(0, NOWHERE)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """All that a result depends on, besides the speech."""
        idle = {"batch_size", *(f"{n}_weight" for n in KINDS.keys() - self.bundle.language_models)}
        search = {name: value for name, value in vars(self.options).items() if name not in idle}
        merged = ", merged frames" if self._backbone.merges_frames else ""
        model = {"model": self.bundle.fingerprint, "precision": self._backbone.precision + merged}
        model["backbone_settings"] = self.bundle.backbone_settings
        return model | {"head": self.head or self.bundle.default_head} | search

    @property
    def locator(self) -> Locator:
        return Locator(self.bundle, self.head)

    @torch.inference_mode()
    def decode(
        self, speech: Sequence[np.ndarray], locations: Locations | None = None, timed: bool = False
    ) -> Iterator[tuple[int, Transcript]]:
        """Yield (index, result) as batches finish. Takes mono samples at the model's rate.

        If a GPU runs out of memory, the rest is decoded in smaller batches.
        """
        left, recognizer = dict.fromkeys(range(len(speech))), copy.copy(self)
        while indices := list(left):
            at = locations and [locations[index] for index in indices]
            try:
                for row, result in recognizer._decode([speech[i] for i in indices], at, timed):
                    del left[indices[row]]
                    yield indices[row], result
            except torch.OutOfMemoryError as error:
                if not (size := min(recognizer.options.batch_size, len(indices)) // 2):
                    raise InputError(
                        "the GPU has too little free memory for one utterance; "
                        "stop its other jobs, or use a smaller beam or model"
                    ) from error
                recognizer.options = replace(recognizer.options, batch_size=size)

    def _decode(
        self, speech: Sequence[np.ndarray], locations: Locations | None, timed: bool
    ) -> Iterator[tuple[int, Transcript]]:
        skipped: dict[int, str] = {}
        for batch in self.encode(speech, locations, skipped):
            results = self._search(batch.encoded, batch.model, self.options, timed)
            for row, (index, found) in enumerate(zip(batch.indices, results, strict=True)):
                result = self._transcript(found, batch.encoded[row], speech[index], timed)
                if batch.locations and result.skipped != NO_SPEECH:
                    place, radius_km, _, status, _ = batch.locations[row]
                    result = replace(result, place=place, radius_km=radius_km, status=status)
                yield index, replace(result, interctc_ids=batch.interctc_ids[row])
        yield from ((index, Transcript(skipped=why)) for index, why in skipped.items())

    def encode(
        self, speech: Sequence[np.ndarray], locations: Locations | None, skipped: dict[int, str]
    ) -> Iterable[EncodedBatch]:
        """Both passes of the encoder. `skipped` gets the reason for speech that is unusable."""
        if locations and not (self.bundle.needs_place or self.bundle.heads):
            raise InputError(f"{self._backbone.origin}: does not adapt to a place; leave it out")
        features = {}
        for index, samples in enumerate(speech):
            if isinstance(usable := usable_features(self._backbone, samples), str):
                skipped[index] = usable
            else:
                features[index] = usable
        parts = (
            self._encode_batch(own, features, speech, locations) for own in self._batches(features)
        )
        batches = chain.from_iterable(parts)
        if not (self._backbone.awaits_language and features):
            return batches
        encoded = list(batches)
        self._backbone.find_language([row for batch in encoded for row in batch.encoded])
        return encoded

    def _adapters_at(self, places: Sequence[Place]) -> Adapters | None:
        bundle = self.bundle
        return bundle.plain_adapters if bundle.needs_place and not places else bundle.adapters

    def gates(self, places: Sequence[Place]) -> Gates:
        coords = self.bundle.coords(places) if places and self.bundle.needs_place else None
        return adapters.gates(coords) if (adapters := self._adapters_at(places)) else []

    def _batches(self, features: dict[int, Tensor]) -> Iterator[list[int]]:
        order = sorted(features, key=lambda index: -len(features[index]))
        budget = batch_memory(self._backbone.device, self._backbone.batch_bytes)
        while order:
            needed = self._backbone.search_bytes(len(features[order[0]]), self.options.beam_size)
            needed *= 1 + len(self.bundle.language_models)  # each holds about as much
            largest = max(1, min(self.options.batch_size, budget // needed))
            batches = math.ceil(len(order) / largest)
            size = math.ceil(len(order) / batches)  # or the last might hold just one
            yield order[:size]
            del order[:size]

    def _encode_batch(
        self,
        indices: list[int],
        features: dict[int, Tensor],
        speech: Sequence[np.ndarray],
        known: Locations | None,
    ) -> Iterator[EncodedBatch]:
        """One batch for the speech that has a place to adapt to, and one for the rest."""
        backbone, bundle = self._backbone, self.bundle
        subsampled = backbone.subsample_all(inputs := [features[index] for index in indices])
        found = [known[index] or NOWHERE for index in indices] if known else []
        if not known and (bundle.needs_place or bundle.heads):
            first = bundle.first_pass.subsample_all(inputs) if bundle.first_pass else subsampled
            found = self.locator.each(first, [speech[index] for index in indices])
        steered = [own.adapted_at for own in found] if bundle.needs_place else [None] * len(indices)
        for rows in group_by(range(len(indices)), lambda row: steered[row] is None).values():
            own = [indices[row] for row in rows]
            places = [place for row in rows if (place := steered[row])]
            adapters = self._adapters_at(places)
            gates = self.gates(places)
            model = _adapted(backbone.model, adapters, gates)
            frames, encoded = [subsampled[row] for row in rows], []
            if adapters and adapters.front_end:
                frames = backbone.subsample_all([features[index] for index in own], model)
            for part in backbone.encoder_batches(frames):
                of_part = _adapted(backbone.model, adapters, gates, part)
                encoded += backbone.encode_for_search(of_part, frames[part])
            outputs, interctc_ids = map(list, zip(*encoded, strict=True))
            locations = [found[row] for row in rows] if found else []
            yield EncodedBatch(own, outputs, interctc_ids, model, locations)

    def _transcript(
        self, found: _Found, encoded: Tensor, speech: np.ndarray, timed: bool
    ) -> Transcript:
        if not found.nbest:
            return Transcript(skipped="no hypothesis met the length limits")
        backbone, nbest = self._backbone, list(map(self._without_loop, found.nbest))
        ids, words = nbest[0].token_ids, []
        if found.decoder and found.decoder.no_speech:
            few = max(FEW_TOKENS, FEW_TOKENS_A_SECOND * len(speech) / backbone.rate_of(speech))
            is_suspect = found.decoder.no_speech[found.row] > NO_SPEECH_PROB or len(ids) < few
            is_suspect |= len(ids) < len(found.nbest[0].token_ids)
            if is_suspect and not vad.has_speech(speech, round(backbone.rate_of(speech))):
                return Transcript(skipped=NO_SPEECH)
        if timed and found.decoder and found.decoder.trace:
            trace = found.decoder.trace.of(found.row, ids)
            words = word_times.by_attention(backbone, trace, [*backbone.tokens.words(ids)], speech)
        elif timed:
            words = word_times.by_ctc(backbone, encoded, ids, [*backbone.tokens.words(ids)])
        text, is_cut = backbone.tokens.decode(ids), nbest[0] != found.nbest[0]
        return Transcript(text, hypotheses=tuple(nbest), words=tuple(words), is_cut=is_cut)

    def _without_loop(self, hypothesis: Hypothesis) -> Hypothesis:
        ids, vocabulary = hypothesis.token_ids, self._backbone.vocabulary
        if not vocabulary.may_loop:
            return hypothesis
        length = length_before_loop(ids, never_ended=len(ids) == vocabulary.most_steps)
        return Hypothesis(ids[:length], hypothesis.score)

    def _search(
        self, encoded: list[Tensor], model: Any, options: SearchOptions, timed: bool
    ) -> list[_Found]:
        backbone, vocabulary = self._backbone, self._backbone.vocabulary
        if options.greedy:
            return [_Found([greedy_ctc(backbone.ctc_logits(x), vocabulary)]) for x in encoded]
        rows, lengths = padded(encoded)
        scorers = backbone.scorers(model, rows, lengths, options.ctc_weight)
        decoder = next((own for _, own in scorers.full if isinstance(own, CachedDecoder)), None)
        if decoder and timed and not backbone.has_ctc:
            decoder.start_trace(backbone.alignment_heads)
        for name, language_model in self.bundle.language_models.items():
            if weight := options.weight_of(name):
                scorers.full.append((weight, language_model.scorer(len(rows))))
        nbests = beam_search(scorers, lengths, vocabulary, options, self._hotwords)
        if decoder:
            decoder.release()
        results = [_Found(nbest, decoder, row) for row, nbest in enumerate(nbests)]
        # As ESPnet does, try again with a lower minimum where nothing was long enough.
        if options.minlenratio >= 0.1 and not all(nbests):
            lower = replace(options, minlenratio=options.minlenratio - 0.1)
            pairs = zip(results, self._search(encoded, model, lower, timed), strict=True)
            return [first if first.nbest else retried for first, retried in pairs]
        return results
