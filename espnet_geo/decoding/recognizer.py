"""Predict, then adapt: speech in, text and place out."""

import copy
import math
import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from espnet_geo.audio import vad
from espnet_geo.audio.reading import as_samples, read_stretch, seekable
from espnet_geo.backbones.base import padded
from espnet_geo.bundle import Bundle
from espnet_geo.decoding import hotwords, word_times
from espnet_geo.decoding.locator import Location, Locator, usable_features
from espnet_geo.decoding.loops import length_before_loop
from espnet_geo.decoding.options import SearchOptions
from espnet_geo.decoding.search import Hypothesis, beam_search, greedy_ctc
from espnet_geo.errors import InputError, refuse_unknown
from espnet_geo.formats.annotation import Word
from espnet_geo.geo.notation import parse_place
from espnet_geo.geo.places import Place
from espnet_geo.nn.adapters import Gates
from espnet_geo.nn.device import batch_memory
from espnet_geo.nn.scorers.cached_decoder import CachedDecoder
from espnet_geo.nn.scorers.trace import Trace

# Whisper writes a few words for silence or noise. Such a result is checked with the VAD.
NO_SPEECH_PROB, FEW_TOKENS, FEW_TOKENS_A_SECOND = 0.05, 8, 2.5
NO_SPEECH = "no speech"
Audio = str | os.PathLike[str] | np.ndarray | Tensor
LatLon = tuple[float, float]
Locations = Sequence[Location | None]  # None only for speech that is unusable


@dataclass(frozen=True)
class Transcript:
    text: str = ""
    place: Place | None = None  # given or predicted
    hypotheses: tuple[Hypothesis, ...] = ()  # best first
    skipped: str | None = None  # why there is no result
    radius_km: float | None = None  # from the distribution head
    words: tuple[Word, ...] = ()  # if asked for
    is_cut: bool = False  # it ran into a loop, so speech after its end may have no text


class EncodedBatch(NamedTuple):
    indices: list[int]
    encoded: list[Tensor]
    gates: Gates
    locations: list[Location]  # empty if there are none


class _Found(NamedTuple):
    nbest: list[Hypothesis]
    decoder: CachedDecoder | None = None
    row: int = 0  # in that decoder's batch


class Recognizer:
    """Safe to share between threads."""

    def __init__(self, bundle: Bundle, head: str | None = None, **search: Any) -> None:
        """`search` holds fields of SearchOptions, which override the bundle's."""
        self.bundle, self.head = bundle, head or (bundle.default_head if bundle.heads else None)
        if head:
            Locator(bundle, head)  # refuses one that is absent
        self._backbone = backbone = bundle.backbone
        layers, search = (backbone.default_search, bundle.search, search), {}
        for layer in layers:
            if layer.keys() & {"beam_size", "nbest"}:  # which ask for a search
                search["greedy"] = False
            search |= layer
        if search.get("hotwords") and not layers[-1].keys() & {"beam_size", "greedy"}:
            is_narrow = (
                search.get("greedy") or search.get("beam_size", math.inf) < hotwords.BEAM_SIZE
            )
            search |= {"greedy": False, "beam_size": hotwords.BEAM_SIZE} if is_narrow else {}
        refuse_unknown("search option", search, [option.name for option in fields(SearchOptions)])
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
        self, audio: Audio, sample_rate: int | None = None, place: LatLon | None = None
    ) -> Transcript:
        """Transcribe one utterance.

        `audio` is a file, or samples at `sample_rate`. `place` is a latitude and a longitude,
        and without it the place is predicted.
        """
        return self.transcribe_all([audio], sample_rate, None if place is None else [place])[0]

    def transcribe_all(
        self,
        audios: Sequence[Audio],
        sample_rate: int | None = None,
        places: Sequence[LatLon] | None = None,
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
        samples = [self._samples(audio, sample_rate) for audio in audios]
        locations: Locations | None = None
        if places is not None:
            locations = [Location(parse_place(*place)) for place in places]
        elif speakers is not None:
            pooled = self.locator.pooled(zip(speakers, samples, strict=True))
            locations = [pooled.get(speaker) for speaker in speakers]
        transcripts = dict(self.decode(samples, locations))
        return [transcripts[index] for index in range(len(samples))]

    @cached_property
    def settings(self) -> dict[str, Any]:
        """All that a result depends on, besides the speech."""
        search = {name: value for name, value in vars(self.options).items() if name != "batch_size"}
        model = {"model": self.bundle.fingerprint, "precision": self._backbone.precision}
        model["backbone_settings"] = self.bundle.backbone_settings
        return model | {"head": self.head} | search

    @property
    def locator(self) -> Locator:
        return Locator(self.bundle, self.head)

    @torch.inference_mode()
    def decode(
        self, speech: Sequence[np.ndarray], locations: Locations | None = None, timed: bool = False
    ) -> Iterator[tuple[int, Transcript]]:
        """Yield (index, result) as batches finish. Takes mono samples at the model's rate."""
        skipped: dict[int, str] = {}
        for batch in self.encode(speech, locations, skipped):
            results = self._search(batch.encoded, batch.gates, self.options, timed)
            for row, (index, found) in enumerate(zip(batch.indices, results, strict=True)):
                result = self._transcript(found, batch.encoded[row], speech[index], timed)
                if batch.locations and result.skipped != NO_SPEECH:
                    place, radius_km, _ = batch.locations[row]
                    result = replace(result, place=place, radius_km=radius_km)
                yield index, result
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
        batches = (self._encode_batch(own, features, locations) for own in self._batches(features))
        if not (self._backbone.awaits_language and features):
            return batches
        encoded = list(batches)
        self._backbone.find_language([row for batch in encoded for row in batch.encoded])
        return encoded

    def gates(self, places: Sequence[Place] | None) -> Gates:
        adapters = self.bundle.adapters
        coords = self.bundle.coords(places) if places and self.bundle.needs_place else None
        return adapters.gates(coords) if adapters else []

    def _samples(self, audio: Audio, sample_rate: int | None) -> np.ndarray:
        if (rate := self._backbone.sample_rate) is None:
            raise InputError(f"{self._backbone.origin}: takes features, as it has no front end")
        if isinstance(audio, str | os.PathLike):
            with seekable(Path(audio), rate) as sound:
                return read_stretch(sound, rate)
        if sample_rate is None:
            raise InputError("samples need their sample_rate")
        array = audio.numpy(force=True) if isinstance(audio, Tensor) else audio
        return as_samples(array, sample_rate, rate)

    def _batches(self, features: dict[int, Tensor]) -> Iterator[list[int]]:
        order = sorted(features, key=lambda index: -len(features[index]))
        budget = batch_memory(self._backbone.device, self._backbone.batch_bytes)
        while order:
            needed = self._backbone.search_bytes(len(features[order[0]]), self.options.beam_size)
            largest = max(1, min(self.options.batch_size, budget // needed))
            batches = math.ceil(len(order) / largest)
            size = math.ceil(len(order) / batches)  # or the last might hold just one
            yield order[:size]
            del order[:size]

    def _encode_batch(
        self, indices: list[int], by_index: dict[int, Tensor], known: Locations | None
    ) -> EncodedBatch:
        features = [by_index[index] for index in indices]
        frames = self._backbone.subsample_all(features)
        locations = [location for index in indices if known and (location := known[index])]
        if not known and (self.bundle.needs_place or self.bundle.heads):
            locations = self.locator.each(frames)
        gates = self.gates([location.place for location in locations])
        if self.bundle.adapters and self.bundle.adapters.front_end:
            frames = self._backbone.subsample_all(features, self.adapted(gates))
        encoded: list[Tensor] = []
        for rows in self._backbone.encoder_batches(frames):
            encoded += self._backbone.encode(self.adapted(gates, rows), frames[rows])
        return EncodedBatch(indices, encoded, gates, locations)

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

    def adapted(self, gates: Gates, rows: slice = slice(None)) -> Any:
        """The model with its adapters on, for those rows of a batch."""
        adapters, model = self.bundle.adapters, self._backbone.model
        own = [None if gate is None else gate[rows] for gate in gates]
        return adapters.bind(model, own) if adapters else model

    def _search(
        self, encoded: list[Tensor], gates: Gates, options: SearchOptions, timed: bool
    ) -> list[_Found]:
        backbone, vocabulary = self._backbone, self._backbone.vocabulary
        if options.greedy:
            return [_Found([greedy_ctc(backbone.ctc_logits(x), vocabulary)]) for x in encoded]
        rows, lengths = padded(encoded)
        scorers = backbone.scorers(self.adapted(gates), rows, lengths, options.ctc_weight)
        decoder = next((own for _, own in scorers.full if isinstance(own, CachedDecoder)), None)
        if decoder and timed and not backbone.has_ctc:
            decoder.trace = Trace(len(encoded), backbone.alignment_heads)
        nbests = beam_search(scorers, lengths, vocabulary, options, self._hotwords)
        if decoder:
            decoder.release()
        results = [_Found(nbest, decoder, row) for row, nbest in enumerate(nbests)]
        # As ESPnet does, try again with a lower minimum where nothing was long enough.
        if options.minlenratio >= 0.1 and not all(nbests):
            lower = replace(options, minlenratio=options.minlenratio - 0.1)
            pairs = zip(results, self._search(encoded, gates, lower, timed), strict=True)
            return [first if first.nbest else retried for first, retried in pairs]
        return results
