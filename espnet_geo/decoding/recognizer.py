"""Predict, then adapt: speech in, text and place out."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from espnet_geo.bundle import Bundle
from espnet_geo.data.audio import as_samples, open_audio, read_stretch
from espnet_geo.decoding.ctc_prefix import CtcPrefixScorer
from espnet_geo.decoding.options import SearchOptions
from espnet_geo.decoding.search import Hypothesis, beam_search, greedy_ctc
from espnet_geo.errors import InputError
from espnet_geo.geo.places import Place, parse_place

# Padded feature frames in one search, about 320 s. It bounds memory whatever the batch size.
MAX_BATCH_FEATURES = 32_000

Audio = str | os.PathLike[str] | np.ndarray | Tensor
LatLon = tuple[float, float]


@dataclass(frozen=True)
class Transcript:
    text: str = ""
    place: Place | None = None  # given or predicted
    hypotheses: tuple[Hypothesis, ...] = ()  # best first
    skipped: str | None = None  # why there is no result


class Recognizer:
    """Safe to share between threads."""

    def __init__(self, bundle: Bundle, **search: Any) -> None:
        """`search` holds fields of SearchOptions, which override the bundle's."""
        self.bundle = bundle
        self._backbone, model = bundle.backbone, bundle.backbone.model
        search = bundle.search | search
        known = [option.name for option in fields(SearchOptions)]
        if unknown := [name for name in search if name not in known]:
            raise InputError(f"no search option is called {unknown[0]}; use {', '.join(known)}")
        if model.decoder is None or model.ctc is None:
            only, lacked = (0.0, "CTC layer") if model.ctc is None else (1.0, "attention decoder")
            if search.setdefault("ctc_weight", only) != only or (search.get("greedy") and not only):
                raise InputError(
                    f"{self._backbone.origin}: has no {lacked}; search with ctc_weight {only}"
                )
        self.options = SearchOptions(**search)

    def transcribe(
        self, audio: Audio, sample_rate: int | None = None, place: LatLon | None = None
    ) -> Transcript:
        """Transcribe a file, or samples at `sample_rate`. Without a place, predict it."""
        return self.transcribe_all([audio], sample_rate, None if place is None else [place])[0]

    def transcribe_all(
        self,
        audios: Sequence[Audio],
        sample_rate: int | None = None,
        places: Sequence[LatLon] | None = None,
    ) -> list[Transcript]:
        """As `transcribe`, batched. Each result is what the utterance gives alone."""
        if isinstance(audios, str):
            raise InputError("transcribe_all takes a list; use transcribe for one file")
        if places is not None and len(places) != len(audios):
            raise InputError(f"{len(audios)} utterances came with {len(places)} places")
        samples = [self._samples(audio, sample_rate) for audio in audios]
        given = None if places is None else [parse_place(*place) for place in places]
        transcripts = dict(self.decode(samples, given))
        return [transcripts[index] for index in range(len(samples))]

    @torch.inference_mode()
    def decode(
        self, speech: Sequence[np.ndarray], places: Sequence[Place] | None = None
    ) -> Iterator[tuple[int, Transcript]]:
        """Yield (index, result) as batches finish. Takes mono samples at the model's rate."""
        if places and not self.bundle.needs_place:
            raise InputError(f"{self._backbone.origin}: does not adapt to a place; leave it out")
        if not places and self.bundle.needs_place and not self.bundle.head:
            raise InputError(f"{self._backbone.origin}: has no coordinate head; give the place")
        features = {}
        for index, samples in enumerate(speech):
            if not np.isfinite(samples).all():
                yield index, Transcript(skipped="the audio holds NaN or infinity")
            elif (frames := self._backbone.features(samples)) is None:
                yield index, Transcript(skipped="too short to decode")
            elif not samples.any():
                yield index, Transcript(skipped="the audio is all zeros")
            else:
                features[index] = frames
        for batch in self._batches(features):
            given = [places[index] for index in batch] if places else None
            transcripts = self._decode_batch([features[index] for index in batch], given)
            yield from zip(batch, transcripts, strict=True)

    def _samples(self, audio: Audio, sample_rate: int | None) -> np.ndarray:
        if (rate := self._backbone.sample_rate) is None:
            raise InputError(f"{self._backbone.origin}: takes features, as it has no front end")
        if isinstance(audio, str | os.PathLike):
            with open_audio(Path(audio), rate) as sound:
                return read_stretch(sound, rate)
        if sample_rate is None:
            raise InputError("samples need their sample_rate")
        return as_samples(
            audio.numpy(force=True) if isinstance(audio, Tensor) else audio, sample_rate, rate
        )

    def _batches(self, features: dict[int, Tensor]) -> Iterator[list[int]]:
        order = sorted(features, key=lambda index: -len(features[index]))
        while order:
            fitting = max(1, MAX_BATCH_FEATURES // len(features[order[0]]))
            size = min(self.options.batch_size, fitting)
            yield order[:size]
            del order[:size]

    def _decode_batch(self, features: list[Tensor], places: list[Place] | None) -> list[Transcript]:
        frames = [self._backbone.subsample(utterance) for utterance in features]
        if places is None and self.bundle.head:
            places = self._locate(frames)
        coords = self.bundle.coords(places) if places else None
        nbests = self._search(self._encode(frames, coords, adapted=True), coords, self.options)
        where: Sequence[Place | None] = places or [None for _ in nbests]
        return [
            Transcript(self._backbone.tokens.decode(nbest[0].token_ids), place, tuple(nbest))
            if nbest
            else Transcript(place=place, skipped="no hypothesis met the length limits")
            for nbest, place in zip(nbests, where, strict=True)
        ]

    def _locate(self, frames: list[Tensor]) -> list[Place]:
        """The first pass: adapters off, then the head."""
        assert self.bundle.head
        assert self.bundle.bounds
        encoded, lengths = _padded(self._encode(frames, None, adapted=False))
        return self.bundle.bounds.unscale(self.bundle.head(encoded.float(), lengths).cpu().numpy())

    def _adapted(self, coords: Tensor | None) -> Any:
        adapters, model = self.bundle.adapters, self._backbone.model
        return adapters.bind(model, adapters.gates(coords)) if adapters else model

    def _encode(self, frames: list[Tensor], coords: Tensor | None, adapted: bool) -> list[Tensor]:
        encoded = []
        for rows in self._backbone.encoder_batches(frames):
            model = (
                self._adapted(None if coords is None else coords[rows])
                if adapted
                else self._backbone.model
            )
            encoded += self._backbone.encode(model, frames[rows])
        return encoded

    def _search(
        self, encoded: list[Tensor], coords: Tensor | None, options: SearchOptions
    ) -> list[list[Hypothesis]]:
        model = self._backbone.model
        if options.greedy:
            return [
                [greedy_ctc(self._backbone.ctc_logits(frames), model.eos)] for frames in encoded
            ]
        padded, lengths = _padded(encoded)
        decoder = ctc = None
        if options.ctc_weight < 1:
            decoder = self._backbone.decoder(self._adapted(coords), padded, lengths)
        if options.ctc_weight > 0:
            ctc = CtcPrefixScorer(self._backbone.ctc_logits(padded), lengths, model.eos)
        nbests = beam_search(decoder, ctc, lengths, model.vocab_size, model.sos, model.eos, options)
        # As ESPnet does, try again with a lower minimum where nothing was long enough.
        if options.minlenratio >= 0.1 and not all(nbests):
            again = self._search(
                encoded, coords, replace(options, minlenratio=options.minlenratio - 0.1)
            )
            return [nbest or retried for nbest, retried in zip(nbests, again, strict=True)]
        return nbests


def _padded(utterances: list[Tensor]) -> tuple[Tensor, Tensor]:
    lengths = torch.tensor([len(frames) for frames in utterances], device=utterances[0].device)
    return pad_sequence(utterances, batch_first=True), lengths
