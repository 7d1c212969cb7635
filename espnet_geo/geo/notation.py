"""Coordinates as people write them. Each is read in full, or refused.

geopy and lat_lon_parser each read some of these wrongly, such as -0°07', or in part.
"""

import re
import unicodedata
from contextlib import suppress

from espnet_geo.errors import InputError
from espnet_geo.geo.places import Place

MAX_LETTERS = 100
_DUTCH_LATITUDES = ("nb", "zb", "z", "noord", "zuid")
_SIGNS = {
    "latitude": dict.fromkeys(("n", "nb", "north", "noord", "nord", "norte"), 1)
    | dict.fromkeys(("s", "z", "zb", "south", "zuid", "sud", "süd", "sur", "sul"), -1),
    "longitude": dict.fromkeys(("e", "ol", "east", "oost", "ost", "est", "este", "leste"), 1)
    | dict.fromkeys(("w", "wl", "west", "ouest", "oeste", "ovest"), -1),
}
_LIMITS = {"latitude": 90, "longitude": 180}
_MARKS = str.maketrans(
    "\u00ba\u02da\u2212\u2013\u2019\u2018\u00b4\u2032\u201d\u201c", "°°--" + 4 * "'" + 2 * '"'
)
_PLAIN = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]\d+)?")
_SEXAGESIMAL = re.compile(
    r"(?P<before>[a-zü]+)? ?(?P<sign>[-+])? ?(?P<degrees>\d{1,3}(?:[.,]\d+)?)(?: ?°)?"
    r"(?:(?:(?<=°) ?|[ :])(?P<minutes>\d\d?(?:[.,]\d+)?)(?: ?')?"
    r"(?:(?:(?<=') ?|[ :])(?P<seconds>\d\d?(?:[.,]\d+)?)(?: ?(?:\"|'{2}))?)?)?"
    r" ?(?P<after>[a-zü]+)?"
)
_METRES = re.compile(r"[-+]?(\d{4,}|\d{3}[ .,]\d{3}|\d{1,3}([ .,]\d{3}){2})([.,]\d+)?( ?m)?")
_WKT = re.compile(r"point ?\((\S+) (\S+)\)")
# A pair is split at the first of these that leaves two coordinates.
_SEPARATORS = (r" ?[;/] ?|, ", " ", ",", "(?<=[a-z])")
NOT_PROJECTED = "degrees (WGS 84), not projected coordinates such as Lambert, RD or UTM"


def _tidy(value: str | float) -> str:
    text = unicodedata.normalize("NFKC", str(value)[: MAX_LETTERS + 1].translate(_MARKS))
    text = re.sub(r"\b([nzow])\.([bl])\b\.?", r"\1\2", text.translate(_MARKS).lower())
    return " ".join(text.split())


def _sexagesimal(text: str, axis: str, o_is_east: bool) -> float | None:
    if not (match := _SEXAGESIMAL.fullmatch(text)):
        return None
    parts = [
        part.replace(",", ".") for part in match.group("degrees", "minutes", "seconds") if part
    ]
    words = [word for word in match.group("before", "after") if word]
    if words == ["o"] and axis == "longitude" and not o_is_east:
        raise InputError(
            f"longitude is {text.upper()!r}, and O is east in Dutch and German but west in French "
            "and Spanish; write E or W"
        )
    signs = _SIGNS[axis] | ({"o": 1} if axis == "longitude" else {})
    is_signed_twice = len(words) + (match["sign"] == "-") > 1
    if is_signed_twice or not signs.keys() >= {*words}:
        return None
    if "." in "".join(parts[:-1]) or any(float(part) >= 60 for part in parts[1:]):
        return None
    sign = signs[words[0]] if words else -1 if match["sign"] == "-" else 1
    return sign * sum(float(part) / 60.0**place for place, part in enumerate(parts))


def _degrees(value: str | float, axis: str, o_is_east: bool = False) -> float:
    text, limit = _tidy(value).removesuffix(","), _LIMITS[axis]
    # No coordinate reaches 1,000, so a comma can only be a decimal one.
    is_plain = _PLAIN.fullmatch(text)
    degrees = float(text.replace(",", ".")) if is_plain else _sexagesimal(text, axis, o_is_east)
    if degrees is not None and abs(degrees) <= limit and len(text) <= MAX_LETTERS:
        return degrees
    if _METRES.fullmatch(text) or abs(degrees or 0) > 360:
        raise InputError(f"{axis} is {value!r}; give {NOT_PROJECTED}")
    raise InputError(f"{axis} is {value!r}; give decimal degrees from -{limit} to {limit}")


def _place(lat: str | float, lon: str | float) -> Place:
    is_dutch = any(word in _DUTCH_LATITUDES for word in re.findall("[a-z]+", _tidy(lat)))
    return Place(_degrees(lat, "latitude"), _degrees(lon, "longitude", is_dutch))


def _halves(text: str, separator: str) -> list[tuple[str, str]]:
    cuts = re.finditer(separator, text)
    halves = [(text[: cut.start()].strip(), text[cut.end() :].strip()) for cut in cuts]
    # 51,05 and 51 03 may each be one latitude.
    is_evident = separator == _SEPARATORS[0]
    return [h for h in halves if all(h) and (is_evident or not "".join(h).lstrip("+-").isdigit())]


def parse_pair(cell: str) -> Place:
    """A latitude and then a longitude in one cell."""
    text = _tidy(cell).removeprefix("geo:")
    if point := _WKT.fullmatch(text):
        return _place(point[2], point[1])
    for separator in _SEPARATORS:
        halves, places = _halves(text.strip("()[] "), separator), set()
        for lat, lon in halves:
            with suppress(InputError):
                places.add(_place(lat, lon))
        if len(places) == 1:
            return places.pop()
        if places:
            break
        if len(halves) == 1 and separator == _SEPARATORS[0]:
            return _place(*halves[0])  # which says what is wrong
    raise InputError(
        f"{cell!r} is not one latitude and one longitude; write them as `51.05, 3.72`, in "
        f"{NOT_PROJECTED}, with E or W for east or west"
    )


def is_pair(cell: str) -> bool:
    try:
        return bool(re.search(r"°|\d[.,]\d", cell) and parse_pair(cell))
    except InputError:
        return False


def parse_place(lat: str | float, lon: str | float) -> Place:
    """Decimal degrees, or degrees with minutes and seconds. Without `lon`, `lat` may hold both."""
    if lon == "" and isinstance(lat, str) and lat:
        return parse_pair(lat)
    return _place(lat, lon)
