"""Text with one spelling for what looks the same."""

import re
import unicodedata
from functools import cache, lru_cache

# Editors leave these behind, and nobody sees them: soft hyphen, zero-width space, direction marks.
_INVISIBLE = "\u00ad\u200b\u200e\u200f\u202a\u202b\u202c\u2060\ufeff"


def clean_text(text: str) -> str:
    """Composed letters and single spaces, with nothing invisible."""
    if not text.isprintable():
        text = "".join(map(_visible, text))
    return " ".join(unicodedata.normalize("NFC", text).split())


@cache
def _visible(letter: str) -> str:
    if letter in _INVISIBLE:
        return ""
    is_no_text = unicodedata.category(letter) in ("Cc", "Cs") or letter in "\ufffe\uffff"
    return " " if is_no_text else letter


@lru_cache(4096)
def name_key(name: str) -> str:
    """The same for names that differ only in case, accents, punctuation or leading zeros."""
    letters = unicodedata.normalize("NFKD", name.casefold())
    plain = re.sub(r"[\u0300-\u036f]|(?<!\d)0+(?=\d)", "", letters)
    return " ".join(re.split(r"[\s_.'\u2019-]+", plain)).strip() or name
