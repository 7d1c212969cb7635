"""Text with one spelling for what looks the same."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache, lru_cache

# Editors leave these behind, and nobody sees them: soft hyphen, zero-width space, direction marks.
_INVISIBLE = "\u00ad\u200b\u200e\u200f\u202a\u202b\u202c\u2060\ufeff"
HAN = "\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
# Scripts without spaces between words: also kana, Thai, Lao, Tibetan, Burmese and Khmer.
UNSPACED = f"{HAN}\u3040-\u30ff\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"
UNSPACED_LETTER = re.compile(f"[{UNSPACED}]")
_WIDE = f"[{UNSPACED}\u3001-\u303f\uff01-\uff65]"  # with their punctuation
_SPACE_BETWEEN_UNSPACED = re.compile(f"(?<={_WIDE}) (?={_WIDE})")


def split_words(text: str) -> list[str]:
    """At spaces, and where a script has none, into characters with their marks."""
    words: list[str] = []
    for spaced in text.split():
        first, *rest = re.findall(f"[{UNSPACED}]|[^{UNSPACED}]+", spaced)
        words.append(first)
        for part in rest:
            if any(map(str.isalnum, part)):
                words.append(part)
            else:
                words[-1] += part
    return words


def join_words(words: Iterable[str]) -> str:
    return _SPACE_BETWEEN_UNSPACED.sub("", " ".join(words))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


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
