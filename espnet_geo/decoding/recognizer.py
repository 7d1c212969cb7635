"""Predict, then adapt: speech in, text and place out."""

import math
import os
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from espnet_geo.audio.reading import as_samples, read_stretch, seekable
from espnet_geo.backbones.base import padded
from espnet_geo.bundle import Bundle
from espnet_geo.decoding.locator import Location, Locator, usable_features
from espnet_geo.decoding.options import SearchOptions
from espnet_geo.decoding.search import Hypothesis, beam_search, greedy_ctc
from espnet_geo.decoding.word_times import time_words
from espnet_geo.errors import InputError, refuse_unknown
from espnet_geo.formats.annotation import Word
from espnet_geo.geo.notation import parse_place
from espnet_geo.geo.places import Place
from espnet_geo.nn.adapters import Gates
from espnet_geo.nn.device import batch_memory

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
    words: tuple[Word, ...] = ()  # if asked for, and the backbone has CTC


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
        if locations and not (self.bundle.needs_place or self.bundle.heads):
            raise InputError(f"{self._backbone.origin}: does not adapt to a place; leave it out")
        features = {}
        for index, samples in enumerate(speech):
            if isinstance(usable := usable_features(self._backbone, samples), str):
                yield index, Transcript(skipped=usable)
            else:
                features[index] = usable
        for batch in self._batches(features):
            given = [locations[index] for index in batch] if locations else None
            transcripts = self._decode_batch([features[index] for index in batch], given, timed)
            yield from zip(batch, transcripts, strict=True)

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

    def _decode_batch(
        self, features: list[Tensor], given: Locations | None, timed: bool
    ) -> list[Transcript]:
        frames = self._backbone.subsample_all(features)
        if given is None and (self.bundle.needs_place or self.bundle.heads):
            given = self.locator.each(frames)
        locations = [location for location in given or () if location]
        gates = self.gates([location.place for location in locations])
        if self.bundle.adapters and self.bundle.adapters.front_end:
            frames = self._backbone.subsample_all(features, self._adapted(gates))
        encoded: list[Tensor] = []
        for rows in self._backbone.encoder_batches(frames):
            encoded += self._backbone.encode(self._adapted(gates, rows), frames[rows])
        found = zip(self._search(encoded, gates, self.options), encoded, strict=True)
        transcripts = [self._transcript(nbest, frames, timed) for nbest, frames in found]
        if not locations:
            return transcripts
        located = zip(transcripts, locations, strict=True)
        return [replace(t, place=at.place, radius_km=at.radius_km) for t, at in located]

    def _transcript(self, nbest: list[Hypothesis], encoded: Tensor, timed: bool) -> Transcript:
        if not nbest:
            return Transcript(skipped="no hypothesis met the length limits")
        backbone, ids = self._backbone, nbest[0].token_ids
        words = time_words(backbone, encoded, ids) if timed and backbone.has_ctc else ()
        return Transcript(backbone.tokens.decode(ids), hypotheses=tuple(nbest), words=words)

    def _adapted(self, gates: Gates, rows: slice = slice(None)) -> Any:
        adapters, model = self.bundle.adapters, self._backbone.model
        own = [None if gate is None else gate[rows] for gate in gates]
        return adapters.bind(model, own) if adapters else model

    def _search(
        self, encoded: list[Tensor], gates: Gates, options: SearchOptions
    ) -> list[list[Hypothesis]]:
        backbone = self._backbone
        if options.greedy:
            return [[greedy_ctc(backbone.ctc_logits(x), backbone.vocabulary)] for x in encoded]
        rows, lengths = padded(encoded)
        scorers = backbone.scorers(self._adapted(gates), rows, lengths, options.ctc_weight)
        nbests = beam_search(scorers, lengths, backbone.vocabulary, options)
        # As ESPnet does, try again with a lower minimum where nothing was long enough.
        if options.minlenratio >= 0.1 and not all(nbests):
            lower = replace(options, minlenratio=options.minlenratio - 0.1)
            again = self._search(encoded, gates, lower)
            return [nbest or retried for nbest, retried in zip(nbests, again, strict=True)]
        return nbests
