"""Times as people and programs write them. Each is read in full, or refused."""

import math
import re
import unicodedata

from espnet_geo.errors import InputError

MAX_LETTERS = 50
_NUMBER = r"(\d+\.?\d*|\.\d+)"
_PLAIN = re.compile(rf"{_NUMBER}(e[-+]?\d+)?")
_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:\.\d*)?)")
_WITH_UNITS = re.compile(
    rf"(?:{_NUMBER} ?h ?)?(?:{_NUMBER} ?(?:m|min|['\u2019\u2032]) ?)?"
    rf"(?:{_NUMBER} ?(?:s|sec|[\"\u201d]) ?)?(?:{_NUMBER} ?ms(?:ec)?)?"
)
# In 1,234.5 and 1.234,5 the last mark is the decimal one.
_THOUSANDS = re.compile(r"\d{1,3}(?:(?:[, '\u2019]\d{3})+\.|(?:[. '\u2019]\d{3})+,)\d+")
_WHOLE_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:[,. '\u2019]\d{3})+")
_POINT_OR_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")


def _seconds(cell: str, unit: float) -> float:
    """NaN if it is no time. A bare number counts in `unit`."""
    text = unicodedata.normalize("NFKC", cell).lower().strip()
    if len(text) > MAX_LETTERS or (unit < 1 and _POINT_OR_THOUSANDS.fullmatch(text)):
        return math.nan
    if unit < 1 and _WHOLE_THOUSANDS.fullmatch(text):  # nobody times speech in microseconds
        text = re.sub(r"\D", "", text)
    elif _THOUSANDS.fullmatch(text):
        text = re.sub(r"\D(?=\d*\D)", "", text)
    text = text.replace(",", ".")
    if _PLAIN.fullmatch(text):
        return float(text) * unit
    if text and (parts := _CLOCK.fullmatch(text) or _WITH_UNITS.fullmatch(text)):
        amounts = zip(parts.groups(), (3600, 60, 1, 0.001), strict=False)
        return round(sum(float(amount or 0) * size for amount, size in amounts), 6)
    return math.nan


def parse_times(start: str, end: str, unit: float = 1.0) -> tuple[float, float | None]:
    """An empty start is 0; an end that is empty or -1 runs to the end."""
    is_open = bool(re.fullmatch(r"|[-\u2212]1([.,]0*)?", end.strip()))
    first, last = _seconds(start or "0", unit), math.inf if is_open else _seconds(end, unit)
    if not (first <= last and math.isfinite(first if is_open else last)):
        form = "whole milliseconds" if unit < 1 else "seconds or h:m:s"
        fault = f"start {start!r} and end {end!r} must be {form}, in that order"
        if re.search(r"(?i)[ap]m$|^\d{4}-\d\d-", start or end):
            fault += "; a spreadsheet has taken them for a date or a time of day"
        raise InputError(fault)
    return first, None if is_open else last
