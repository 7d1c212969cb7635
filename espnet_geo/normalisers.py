"""Text normalisers. One of them serves a corpus's training and all its scoring."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial

from espnet_geo.errors import InputError, refuse_unknown
from espnet_geo.text import clean_text

LETTERS = "letters"
CAPITALS = "A"  # among the marks of `letters+MARKS`
_APOSTROPHES = "'`\u00b4\u2018\u2019\u02bc"
_HYPHENS = "-\u2010\u2011"
_NOISE_TAG = re.compile(r"(?<!\w)(?:<(?!unk>)[^\s<>]+>|\(\([^()]{,99}\)\)|\[[^\s\[\]]+\])(?!\w)")
_QUOTED = re.compile("(?<!\\w)\u2018(?=\\w\\w\\w)([^\u2018]{1,200}?)\u2019(?!\\w)")
# As in da(t) and (e)n, where a sound was barely heard.
_BRACKETED_SOUND = re.compile(r"(?<=\w)\((\w+)\)|\((\w+)\)(?=\w)")
_STRAY_COLON = re.compile(r"(?<![\w\u0300-\u036f]):|:(?!\w)")  # inside a word it marks length
_GCND_NOISE = frozenset(("ggg", "xxx"))
_GCND_CLITICS = re.compile("[#\u00b7\u21aa]")
# Notes on what is no speech. Other text in brackets may be phonetic.
_NON_SPEECH = re.compile(
    r"(?:\[|<|\(\(?)(?:laugh\w*|lach\w*|gelach|cough\w*|hoest\w*|kuch\w*|noise|ruis|music|muziek"
    r"|silence|stilte|sil|pause|pauze|inaudible|unintelligible|onverstaanbaar|onduidelijk|spk|spn"
    r"|nsn|breath\w*|applau\w+|sighs?|zucht)(?:\]|>|\)\)?)|</?s>",
    re.IGNORECASE,
)
_SQUARE_BRACKET = re.compile(r"(?<=\w)\[(\w+)\]|\[(\w+)\](?=\w)")
# These stay inside a word: Catalan's dot, Tibetan's tsheg, Hebrew's gershayim, IPA's tie.
_INNER_MARKS = "?!:_\u00b7\u2027\u0f0b\u05f4\u203f"
# Hebrew's geresh and the modifier apostrophe are letters, and Armenian's marks stand in a word.
_LETTER_LIKE = {0x5F3: "\u05f3", 0x2BC: "\u02bc", 0x55B: "", 0x55C: "", 0x55E: ""}
_INNER_QUESTION_MARK = re.compile(r"[^\W\d]\?[^\W\d]")
# The share of a corpus's words that must have a mark before a letter, for it to count as one.
_USED_AS_LETTER = {"?": 0.01, ":": 0.01, "!": 0.01} | dict.fromkeys('{}\\".', 0.05)
LEAST_INNER_SHARE, INNER_CAPITALS_SHARE = 0.25, 0.1
SAMPLED_TEXTS = 20_000
MOST_LOST_SHARE = 0.2


class _Punctuation(dict[int, str]):
    """A table for `str.translate` that fills itself."""

    def __init__(self, kept: str, table: dict[int, str]) -> None:
        super().__init__(dict.fromkeys(map(ord, "<>"), " ") | table)
        self._kept = kept

    def __missing__(self, code: int) -> str:
        letter = chr(code)
        if letter in _APOSTROPHES + _HYPHENS:
            letter = "'" if letter in _APOSTROPHES else "-"
        elif unicodedata.category(letter).startswith("P") and letter not in self._kept:
            letter = " "
        return self.setdefault(code, letter)


_PUNCTUATION = _Punctuation(":%&@\u00b7", {})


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


@cache
def _punctuation_but(marks: str) -> _Punctuation:
    return _Punctuation(f"%&@{_INNER_MARKS}{marks}", _LETTER_LIKE)


def _letters(text: str, marks: str = "") -> str:
    """Keeps every letter. `marks` count as letters too."""
    text = _NON_SPEECH.sub(" ", clean_text(text if CAPITALS in marks else text.lower()))
    for brackets in (_BRACKETED_SOUND, _SQUARE_BRACKET):
        text = brackets.sub(r"\1\2", text)
    parts = (
        part.translate(_punctuation_but(marks)) for part in _QUOTED.sub(r"\1", text).split("<unk>")
    )
    text = clean_text(" <unk> ".join(parts))
    if _INNER_QUESTION_MARK.search(text):  # a glottal stop, so a colon marks length
        marks += "?:"
    edges = "".join(mark for mark in _INNER_MARKS if mark not in marks)
    words = (word.strip(edges) for word in text.split())
    return " ".join(word for word in words if word.strip(f"'-.{_INNER_MARKS}"))


NORMALISERS: dict[str, Callable[[str], str]] = {
    LETTERS: _letters,
    "basic": _basic,
    "gcnd": _gcnd,
    "none": clean_text,
}


def normaliser_named(name: str) -> Callable[[str], str]:
    if name.startswith(f"{LETTERS}+"):
        return partial(_letters, marks=name.partition("+")[2])
    refuse_unknown("normaliser", [name], NORMALISERS)
    return NORMALISERS[name]


def normaliser_for(texts: Sequence[str]) -> str:
    """`letters`, with the marks that these texts use as letters, as SAMPA does."""
    sample = " ".join(texts[:: 1 + len(texts) // SAMPLED_TEXTS])
    words, marks = max(1, len(sample.split())), ""
    for mark, least in _USED_AS_LETTER.items():
        before = r"(?<=[^\s\d])" if mark in ':".' else ""
        inner = len(re.findall(rf"{before}{re.escape(mark)}[^\W\d]", sample))
        if inner >= max(least * words, LEAST_INNER_SHARE * sample.count(mark)):
            marks += mark
    if len(re.findall("[a-z][A-Z]", sample)) >= INNER_CAPITALS_SHARE * words:
        marks += CAPITALS
    if {*marks} & {*"?{}\\"} and ":" not in marks:  # such a spelling marks length with it
        marks += ":"
    return f"{LETTERS}+{marks}" if marks else LETTERS


def what_was_removed(name: str, before: Sequence[str], after: Sequence[str]) -> str:
    """For the report; empty if nothing was. A large loss of letters is refused."""
    written = clean_text(" ".join(before)).lower()
    removed = Counter(written) - Counter(" ".join(after).lower())
    marks = Counter({mark: n for mark, n in removed.items() if not mark.isalnum() and mark != " "})
    letters, total = (sum(map(str.isalnum, text)) for text in (removed.elements(), written))
    notes = _NON_SPEECH.findall(written) + re.findall(r"\b(?:ggg|xxx)\b", written)
    if letters - sum(map(str.isalnum, "".join(notes))) > MOST_LOST_SHARE * total:
        pairs = zip(before, after, strict=True)
        worst, left = max(pairs, key=lambda pair: len(pair[0]) - len(pair[1]))
        raise InputError(
            f"the normaliser {name} would remove {letters / total:.0%} of the letters, and leave "
            f"{left[:60]!r} of {worst[:60]!r}; use --normaliser {LETTERS}"
        )
    if not (letters or marks):
        return ""
    commonest = " ".join(f"{mark} ({count:,})" for mark, count in marks.most_common(8))
    return f"{letters:,} of {total:,} letters, and {marks.total():,} marks: {commonest}".rstrip(
        ": "
    )
