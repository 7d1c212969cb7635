"""Text normalisers. One of them serves a corpus's training and all its scoring."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache

# Editors leave these behind, and nobody sees them: soft hyphen, zero-width space, direction marks.
_INVISIBLE = "\u00ad\u200b\u200e\u200f\u202a\u202b\u202c\u2060\ufeff"
_APOSTROPHES = "'`\u00b4\u2018\u2019\u02bc"
_HYPHENS = "-\u2010\u2011"
_NOISE_TAG = re.compile(r"(?<!\w)(?:<(?!unk>)[^\s<>]+>|\(\([^()]{,99}\)\)|\[[^\s\[\]]+\])(?!\w)")
_QUOTED = re.compile("(?<!\\w)\u2018(?=\\w\\w\\w)([^\u2018]{1,200}?)\u2019(?!\\w)")
# As in da(t) and (e)n, where a sound was barely heard.
_BRACKETED_SOUND = re.compile(r"(?<=\w)\((\w+)\)|\((\w+)\)(?=\w)")
_STRAY_COLON = re.compile(r"(?<![\w\u0300-\u036f]):|:(?!\w)")  # inside a word it marks length
_GCND_NOISE = frozenset(("ggg", "xxx"))
_GCND_CLITICS = re.compile("[#\u00b7\u21aa]")


def clean_text(text: str) -> str:
    """Composed letters and single spaces, with nothing invisible."""
    if not text.isprintable():
        text = "".join(map(_visible, text))
    return " ".join(unicodedata.normalize("NFC", text).split())


@cache
def _visible(letter: str) -> str:
    if letter in _INVISIBLE:
        return ""
    return " " if unicodedata.category(letter) in ("Cc", "Cn", "Cs") else letter


class _Punctuation(dict[int, str]):
    """A table for `str.translate` that fills itself."""

    def __missing__(self, code: int) -> str:
        letter = chr(code)
        if letter in _APOSTROPHES + _HYPHENS:
            letter = "'" if letter in _APOSTROPHES else "-"
        elif unicodedata.category(letter).startswith("P") and letter not in ":%&@\u00b7":
            letter = " "
        return self.setdefault(code, letter)


_PUNCTUATION = _Punctuation(dict.fromkeys(map(ord, "<>"), " "))


def _words(text: str) -> list[str]:
    text = _QUOTED.sub(r"\1", _NOISE_TAG.sub(" ", clean_text(text.lower())))
    if "(" in text or ":" in text:
        text = _STRAY_COLON.sub(" ", clean_text(_BRACKETED_SOUND.sub(r"\1\2", text)))
    spaced = " <unk> ".join(part.translate(_PUNCTUATION) for part in text.split("<unk>"))
    return [word for word in spaced.split() if word.strip("'-")]


def _basic(text: str) -> str:
    return " ".join(_words(text))


def _gcnd(text: str) -> str:
    words = _words(_GCND_CLITICS.sub(" ", text))
    return " ".join(word for word in words if word not in _GCND_NOISE)


NORMALISERS: dict[str, Callable[[str], str]] = {"gcnd": _gcnd, "basic": _basic, "none": clean_text}
DEFAULT_NORMALISER = "gcnd"
