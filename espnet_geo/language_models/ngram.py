"""An n-gram over tokens, with the scores of ESPnet's NgramFullScorer: logarithms to base 10."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from espnet_geo.backbones.base import Backbone
from espnet_geo.backbones.espnet.backbone import EspnetBackbone
from espnet_geo.errors import InputError
from espnet_geo.files import copy_file, digest
from espnet_geo.language_models.arpa import END, START, UNKNOWN, Arpa, Level, read_arpa, text_form
from espnet_geo.language_models.base import LanguageModel
from espnet_geo.language_models.kneser_ney import estimate
from espnet_geo.nn.cpu_kernels import rows_at

LEAST_SHARE_OF_TOKENS = 0.5  # among its words


def token_words(backbone: Backbone) -> list[str]:
    """The word that stands for each token in an n-gram."""
    size, _, eos, *_ = backbone.vocabulary
    names = backbone.tokens.names
    # ESPnet looks its usual end token, <sos/eos>, up as a word of its own.
    is_word = isinstance(backbone, EspnetBackbone) and names([eos]) != ["<eos>"]
    return [*names(range(eos)), *(names([eos]) if is_word else [END]), *names(range(eos + 1, size))]


def estimate_over_tokens(backbone: Backbone, texts: Iterable[str], order: int) -> Arpa:
    words, eos = token_words(backbone), backbone.vocabulary.eos
    ending = [] if words[eos] == END else [eos]
    spelt = ([*backbone.tokens.encode(text), *ending] for text in texts)
    return estimate(([words[token] for token in ids] for ids in spelt), order)


class _Level(NamedTuple):
    """As in an Arpa. A last row that nothing matches stands for n-grams that are absent."""

    keys: Tensor
    log_probs: Tensor
    backoffs: Tensor

    @classmethod
    def of(cls, level: Level) -> Self:
        keys, log_probs, backoffs = map(torch.tensor, level)
        keys = torch.cat([keys, keys.new_tensor([torch.iinfo(keys.dtype).max])])
        return cls(keys, pad(log_probs, (0, 1)), pad(backoffs, (0, 1)))

    def rows_of(self, keys: Tensor) -> Tensor:
        rows = torch.searchsorted(self.keys, keys)
        return torch.where(self.keys[rows] == keys, rows, len(self.keys) - 1)


@lru_cache(maxsize=1)
def _read(path: Path, fingerprint: str) -> tuple[list[str], list[_Level]]:
    """Parsing is slow, and a recipe loads one file for each of its systems."""
    words, levels = read_arpa(path)
    return words, [*map(_Level.of, levels)]


class Ngram(LanguageModel):
    saved_files = ("ngram.arpa",)

    def __init__(self, backbone: Backbone, path: Path) -> None:
        self._path = text_form(path)
        self.fingerprint = digest(self._path)
        words, self.levels = _read(self._path, self.fingerprint)
        ids, of_tokens = {word: number for number, word in enumerate(words)}, token_words(backbone)
        if START not in ids:
            raise InputError(f"{self._path}: has no {START}; give one as lmplz writes it")
        own = ids.keys() - {UNKNOWN, START, END}
        if len(foreign := own - set(of_tokens)) > (1 - LEAST_SHARE_OF_TOKENS) * len(own):
            raise InputError(
                f"{self._path}: is not over the tokens of {backbone.origin}, which has no "
                f"{max(foreign, key=len)!r}; build one with `run --lm_text`"
            )
        self.words, self.start = len(words), ids[START]
        self.word_of = torch.tensor([ids.get(word, ids[UNKNOWN]) for word in of_tokens])

    def to(self, device: str) -> None:
        self.word_of = self.word_of.to(device)
        self.levels = [_Level(*(part.to(device) for part in level)) for level in self.levels]

    def save(self, folder: Path) -> None:
        copy_file(self._path, folder / self.saved_files[0])

    def scorer(self, utterances: int) -> "_Scorer":
        return _Scorer(self)


class _Scorer:
    def __init__(self, model: Ngram) -> None:
        self._model = model
        # (utterances, hypotheses, levels): the row of the last word, the last two, and so on.
        self._contexts: Tensor | None = None

    def _extended(self, tokens: Tensor) -> Tensor:
        model, words = self._model, self._model.word_of[tokens]
        longer = model.levels[1:-1]
        if self._contexts is None:
            absent = (torch.full_like(words, len(level.keys) - 1) for level in longer)
            return torch.stack([torch.full_like(words, model.start), *absent], dim=2)
        keys = (rows * model.words + words for rows in self._contexts.unbind(2))
        return torch.stack([words, *map(_Level.rows_of, longer, keys)], dim=2)

    def step(self, tokens: Tensor) -> Tensor:
        self._contexts = self._extended(tokens)
        levels, words = self._model.levels, self._model.words
        scores = levels[0].log_probs[:-1].repeat(tokens.numel(), 1)
        contexts = self._contexts.flatten(0, 1).unbind(1)
        # Each longer context backs off to the scores so far, but for the words that it lists.
        for rows, shorter, level in zip(contexts, levels, levels[1:], strict=False):
            scores += shorter.backoffs[rows, None]
            firsts, ends = (torch.searchsorted(level.keys, own * words) for own in (rows, rows + 1))
            hyps = torch.repeat_interleave(counts := ends - firsts)
            listed = torch.arange(len(hyps), device=hyps.device) + (ends - counts.cumsum(0))[hyps]
            scores[hyps, level.keys[listed] % words] = level.log_probs[listed]
        return scores.index_select(1, self._model.word_of).view(*tokens.shape, -1)

    def follow(self, parents: Tensor, chosen: Tensor, tokens: Tensor) -> None:
        assert self._contexts is not None
        self._contexts = rows_at(self._contexts, parents)

    def keep(self, rows: Tensor) -> None:
        assert self._contexts is not None
        self._contexts = self._contexts[rows]
