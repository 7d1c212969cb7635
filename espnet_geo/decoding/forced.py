"""Forced alignment: word times for a text that is given."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from espnet_geo.backbones.base import Backbone, padded
from espnet_geo.decoding import word_times
from espnet_geo.decoding.recognizer import EncodedBatch, Locations, Recognizer
from espnet_geo.formats.annotation import Word
from espnet_geo.nn.scorers.trace import Trace
from espnet_geo.normalisers import LETTERS, normaliser_named

Timed = list[Word | None]  # None for a word that got no time


def spelling(backbone: Backbone, word: str) -> list[int]:
    """Its tokens, less those that are unknown. None for a mere mark, or a note on noise."""
    tokens, plain = backbone.tokens, normaliser_named(LETTERS)(word)
    return [token for token in tokens.encode(plain) if token != tokens.unknown_id] if plain else []


def _spelt(
    backbone: Backbone, words: Sequence[str]
) -> tuple[list[int], list[tuple[str, list[int]]]]:
    ids, spelt = list[int](), []
    for word in words:
        if own := spelling(backbone, word):
            ids += backbone.tokens.separator if ids else []
        spelt.append((word, list(range(len(ids), len(ids) + len(own)))))
        ids += own
    return ids, spelt


def _forced(backbone: Backbone, batch: EncodedBatch, texts: Sequence[list[int]]) -> Trace:
    """The decoder's steps through the texts."""
    rows, lengths = padded(batch.encoded)
    decoder = backbone.decoder(batch.model, rows, lengths)
    trace = decoder.start_trace(backbone.alignment_heads)
    _, sos, eos, *_ = backbone.vocabulary
    framed = [lengths.new_tensor([sos, *ids, eos]) for ids in texts]
    columns: Tensor = pad_sequence(framed, padding_value=eos)[..., None]
    for tokens, following in pairwise(columns):
        decoder.step(tokens)
        decoder.follow(torch.zeros_like(tokens), following, following)
    return trace


@torch.inference_mode()
def align(
    recognizer: Recognizer,
    speech: Sequence[np.ndarray],
    texts: Sequence[Sequence[str]],
    locations: Locations | None = None,
) -> list[Timed]:
    """The times of each utterance's words."""
    backbone = recognizer.bundle.backbone
    results: list[Timed] = [[None] * len(words) for words in texts]
    most = (backbone.vocabulary.most_steps or math.inf) - 1
    for batch in recognizer.encode(speech, locations, {}):
        spellings = [_spelt(backbone, texts[index]) for index in batch.indices]
        spellings = [own if len(own[0]) <= most else ([], []) for own in spellings]
        trace = None if backbone.has_ctc else _forced(backbone, batch, [i for i, _ in spellings])
        for row, (index, (ids, spelt)) in enumerate(zip(batch.indices, spellings, strict=True)):
            known = [number for number, (_, positions) in enumerate(spelt) if positions]
            own = [spelt[number] for number in known]
            if trace:
                words = word_times.by_attention(backbone, trace.of(row, ids), own, speech[index])
            else:
                words = word_times.by_ctc(backbone, batch.encoded[row], ids, own)
            for number, word in zip(known, words, strict=False):
                results[index][number] = word
    return results
