"""Names and local terms, as a model would spell them."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from espnet_geo.errors import InputError
from espnet_geo.files import read_saved_text
from espnet_geo.text import clean_text

if TYPE_CHECKING:
    from espnet_geo.backbones.base import Backbone
    from espnet_geo.nn.scorers.hotwords import Hotwords

MAX_TERMS, MAX_TERM_LETTERS, MAX_BYTES = 20_000, 100, 5_000_000
BEAM_SIZE = 5  # a greedy search could not take back a wrong start
# In log probability. A word that takes more tokens is less likely to be written unaided.
# Past the most, a long term would be written where it was not said.
BONUS_A_TOKEN, BONUS_A_LETTER, MOST_BONUS = 2.0, 0.5, 16.0


def read_terms(given: str | os.PathLike[str] | Iterable[str]) -> tuple[str, ...]:
    """From a file with one a line, or from a list."""
    origin: object = "hotwords"
    if isinstance(given, str | os.PathLike):
        origin, given = given, read_saved_text(Path(given), MAX_BYTES).split("\n")
    terms = sorted({term for term in map(clean_text, given) if term})
    if len(terms) > MAX_TERMS or any(len(term) > MAX_TERM_LETTERS for term in terms):
        raise InputError(
            f"{origin}: give one term a line, at most {MAX_TERMS:,} of {MAX_TERM_LETTERS} letters"
        )
    if not terms and origin != "hotwords":
        raise InputError(f"{origin}: holds no term; give one a line")
    return tuple(terms)


def hotwords_for(backbone: "Backbone", terms: Iterable[str]) -> "Hotwords":
    from espnet_geo.nn.scorers.hotwords import Hotwords

    tokens, spellings = backbone.tokens, []
    for term in terms:
        forms = {term, term.lower(), term[0].upper() + term[1:]}
        spelt = {tuple(ids) for ids in map(tokens.encode, forms) if tokens.unknown_id not in ids}
        if not spelt:
            raise InputError(f"{backbone.origin}: cannot spell the hot word {term!r}; respell it")
        for ids in sorted(spelt):
            letters = (len(tokens.decode([token]).strip()) for token in ids)
            bonuses = [BONUS_A_TOKEN * (n > 0) + BONUS_A_LETTER * n for n in letters]
            scale = MOST_BONUS / max(MOST_BONUS, sum(bonuses))
            spellings.append([(i, scale * bonus) for i, bonus in zip(ids, bonuses, strict=True)])
    return Hotwords(spellings, next(iter(tokens.separator), None), backbone.vocabulary.size)
