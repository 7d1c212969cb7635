"""What a table's row says about speech, and the tables of speakers and of places."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import ClassVar

from rapidfuzz.distance import OSA
from rapidfuzz.process import extractOne

from espnet_geo.corpus.findings import Findings
from espnet_geo.errors import InputError, nearest
from espnet_geo.formats.sheets import Columns, Row, Sheet
from espnet_geo.formats.utterance import NO_REGION, SET_NAMES, SETS, Utterance
from espnet_geo.geo.notation import NOT_PROJECTED, is_pair, parse_place
from espnet_geo.geo.places import Place
from espnet_geo.grouping import group_by
from espnet_geo.text import clean_text

_CODES = ("kloeke", "kloekecode", "placecode", "placeid")
_NAMES = ("placename", "location", "locality", "town", "village", "city", "plaats", "woonplaats")
_RECORDINGS = ("recordingid", "file", "filename", "transcript", "opname")
_LOCATION = {
    "lat": ("latitude", "breedtegraad", "decimallatitude"),
    "lon": ("longitude", "long", "lng", "lengtegraad", "decimallongitude"),
    "coordinates": (
        "coords", "coordinate", "coördinaten", "coordinaten", "gps", "latlon", "latlng", "latlong",
        "latitudelongitude", "geometry", "wkt",
    ),
    "region": ("regio", "dialectregion"),
}  # fmt: skip
SPEAKER_COLUMNS = _LOCATION | {
    "speaker": ("speakerid", "spk", "participant", "informant", "spreker"),
    "place": _NAMES,
    "code": _CODES,
    "role": ("rol",),
    "split": ("set", "subset", "partition"),
    "channel": (),
}
_ASKERS = "interview(st)?er|enqu[eê]t(eur|rice)|field ?worker|veldwerker|investigator|onderzoeker"
_INTERVIEWER_ROLES = re.compile(rf"({_ASKERS}|researcher|collector|int|inv|iv|i)[\W\d]*", re.I)
_INFORMANT_ROLES = re.compile(r"(informant|speaker|spreker|interviewee|participant)[\W\d]*", re.I)
_INTERVIEWER_NAMES = re.compile(rf"(?i:(?<![a-z])({_ASKERS})|^int(_[a-z]+)?$)|^INT ?\d$")
_KEYS = ("recording", "tier", "speaker")
_NAME_AND_CODE = re.compile(r"(.+) \((.+)\)")

Rows = list[tuple[str, Row]]  # each with its file and line


def named_as_interviewer(name: str) -> bool:
    return bool(_INTERVIEWER_NAMES.search(name))


@lru_cache(4096)
def _key(name: str) -> str:
    return clean_text(name).casefold().replace("\\", "/").replace("_", " ")


def _differ_in_number(*names: str) -> bool:
    """Numbered names lie one slip apart by design."""
    return len({tuple(map(int, re.findall(r"\d{1,20}", name))) for name in names}) > 1


_place = lru_cache(4096)(parse_place)
_is_pair = lru_cache(4096)(is_pair)
_name = lru_cache(4096)(clean_text)


def with_lat(row: Row) -> Row:
    """A cell with both coordinates goes under `lat`, also where a place's name was expected."""
    if "lat" not in row and "lon" not in row:
        if "coordinates" in row:
            row["lat"] = row["coordinates"]
        elif _is_pair(row.get("place", "")):
            row["lat"] = row.pop("place")
    row.pop("coordinates", None)
    return row


def _coordinates(row: Row) -> Place | None:
    return _place(row.get("lat", ""), row.get("lon", "")) if "lat" in row or "lon" in row else None


def _place_name(row: Row) -> str:
    name, code = row.get("place", ""), row.get("code", "")
    return _name(f"{name} ({code})" if name and code else name or code)


def interviews(row: Row) -> bool | None:
    """None where the role is absent or not one that we know."""
    role = row.get("role", "")
    if _INTERVIEWER_ROLES.fullmatch(role):
        return True
    if _INFORMANT_ROLES.fullmatch(role):
        return False
    for known in ("interviewer", "fieldworker", "investigator", "researcher"):
        if OSA.distance(role.casefold(), known) <= 2 and not role.casefold().endswith("ed"):
            raise InputError(f"no role is called {role!r} (did you mean {known!r}?)")
    return None


def describe(turns: Iterable[Utterance], row: Row) -> None:
    """Give the turns what a row of SPEAKER_COLUMNS says."""
    place, subset = _coordinates(row), SET_NAMES.get(row.get("split", "").lower())
    if "split" in row and not subset:
        raise InputError(f"split is {row['split']!r}; give {', '.join(SETS)}")
    if "channel" in row and not re.fullmatch("[1-9][0-9]?", row["channel"]):
        raise InputError(f"channel is {row['channel']!r}; give its number, counted from 1")
    name, role = _place_name(row), interviews(row)
    for turn in turns:
        repeated = name and _key(name) in map(_key, re.split(r" \(|\)$", turn.place_name))
        if not repeated and (name or place not in (None, turn.place)):
            turn.region = NO_REGION if turn.place or turn.place_name else turn.region
            turn.place, turn.place_name = place, name
        turn.place = place or turn.place
        if "region" in row:
            turn.region = _name(row["region"])
        if role is not None:
            turn.interviewer = role
        if "channel" in row:
            turn.channel = int(row["channel"])
        turn.subset = subset or turn.subset


def _speaker_header_lacks(found: Collection[str]) -> str:
    return "" if len(found) > 1 and {*_KEYS} & {*found} else "speaker or recording, and a place"


class SpeakerTable:
    """Rows about a speaker, a recording, or one tier or speaker of a recording."""

    COLUMNS = Columns(
        SPEAKER_COLUMNS | {"recording": _RECORDINGS, "tier": ("tierid", "tiername"), "audio": ()},
        _speaker_header_lacks,
        with_lat,
    )

    def __init__(self, path: Path | None, findings: Findings) -> None:
        self.path = path
        self._rows: dict[tuple[str, str], Rows] = {}
        self.unused: dict[str, str] = {}  # whom each row is about that no speech has matched
        self._speakers_in: dict[str, list[str]] = {}
        self._asked = set[str](), set[str]()  # the corpus's recordings and speakers
        if not path:
            return
        findings.unread[path] = (sheet := Sheet(path, self.COLUMNS)).unread()
        for where, row in sheet.rows(findings):
            with findings.at(where):
                describe([], row)
                recording = _key(row.get("recording", ""))
                who = _key(row.get("tier") or row.get("speaker", ""))
                # A tier of `transcribe` takes the name that its row gives it.
                for name in {who, _key(row.get("speaker", who)) if recording else who}:
                    self._rows.setdefault((recording, name), []).append((where, row))
                self.unused[where] = " ".join(row[name] for name in _KEYS if name in row)
                if recording and who and "tier" not in row and not interviews(row):
                    self._speakers_in.setdefault(recording, []).append(who)
        if not (self._rows or findings.messages):
            raise InputError(f"{path}: has no rows; fill it in, or remove it")

    def row_for(self, recordings: Iterable[str], names: Iterable[str] = ()) -> Row:
        """What the rows say about someone of these names in a recording of these names.

        A row about both overrides one about the speaker, and that one about the recording.
        """
        recordings, names = ([*dict.fromkeys(map(_key, keys))] for keys in (recordings, names))
        self._asked[0].update(recordings)
        self._asked[1].update(names)
        own = self._agreed(product(recordings, names))
        general = self._agreed(product([""], names))
        person = self._agreed([("", _key((general | own).get("speaker", "")))])
        row: Row = {}
        for layer in (self._agreed(product(recordings, [""])), person, general, own):
            if layer.keys() & {"lat", "place", "code"}:
                row = {name: row[name] for name in row.keys() - {"place", "code", *_LOCATION}}
            row |= layer
        return row

    def refuse_misspelt(self, findings: Findings) -> None:
        """A row may be about speech that is not here, unless some that is nearly has its name."""
        for side, asked in enumerate(self._asked):
            rowless = sorted(asked - {key[side] for key in self._rows})
            for key, [(where, _), *_] in self._rows.items():
                if where in self.unused and key[side] and key[side] not in asked:
                    slips = 1 if len(key[side]) < 8 else 2
                    found = extractOne(key[side], rowless, scorer=OSA.distance, score_cutoff=slips)
                    if found and not _differ_in_number(found[0], key[side]):
                        hint = f"did you mean {found[0]!r}?"
                        findings.unreadable(f"{where}: {key[side]!r} matches no speech ({hint})")

    def unmatched_interviewers(self) -> list[str]:
        """The rows that name one in a recording that was asked about, and that nobody matched."""
        rows = (
            row
            for (recording, _), own in self._rows.items()
            if recording in self._asked[0]
            for row in own
        )
        return sorted({where for where, row in rows if where in self.unused and interviews(row)})

    @property
    def has_coordinates(self) -> bool:
        return any("lat" in row for rows in self._rows.values() for _, row in rows)

    def sole_speaker(self, recordings: Iterable[str]) -> list[str]:
        """The speaker of a recording for which the table names only one."""
        names = {who for name in recordings for who in self._speakers_in.get(_key(name), ())}
        return list(names) if len(names) == 1 else []

    def _agreed(self, keys: Iterable[tuple[str, str]]) -> Row:
        merged: dict[str, tuple[str, str]] = {}
        for where, row in (entry for key in keys if any(key) for entry in self._rows.get(key, ())):
            self.unused.pop(where, None)
            for name, value in row.items():
                first, first_where = merged.setdefault(name, (value, where))
                if _key(first) != _key(value) and name not in ("recording", "tier"):
                    raise InputError(
                        f"{where} gives the {name} {value!r} and {first_where} gives {first!r}; "
                        "keep one, or tell them apart in a `recording` column"
                    )
        return {name: value for name, (value, _) in merged.items()}


def _place_header_lacks(found: Collection[str]) -> str:
    if not ({"lat", "lon"} <= {*found} or "coordinates" in found):
        return f"lat and lon, in {NOT_PROJECTED}"
    return "" if {*found} - _LOCATION.keys() else "place or code"


class PlaceTable:
    """Coordinates and regions, by a place's name or code, or by a recording or speaker."""

    _OWN: ClassVar = {
        "place": (*_NAMES, "name", "naam"),
        "code": (*_CODES, "id"),
        "recording": _RECORDINGS,
        "speaker": SPEAKER_COLUMNS["speaker"],
    }
    COLUMNS = Columns(_LOCATION | _OWN, _place_header_lacks, with_lat)

    def __init__(self, path: Path | None, findings: Findings) -> None:
        self.path = path
        self.guessed: dict[str, str] = {}  # recordings that were placed by their name
        self._rows: dict[tuple[str, str], Rows] = {}
        # A gazetteer may have gaps, so a row is checked only once it is used.
        for where, row in Sheet(path, self.COLUMNS).rows(findings) if path else ():
            keys = {(column, _key(row[column])) for column in row.keys() - _LOCATION.keys()}
            for key in keys | {("recording", _key(Path(row.get("recording", "")).stem))}:
                self._rows.setdefault(key, []).append((where, row))

    def locate(self, turns: Sequence[Utterance], findings: Findings) -> None:
        """Fill in missing places and regions. A turn that stays without a place is faulty."""
        open_turns = (t for t in turns if not t.place or (self.path and t.region == NO_REGION))
        alike = group_by(open_turns, lambda t: (t.place, t.place_name, t.recording, t.speaker))
        for group in alike.values():
            with findings.on(*group):
                if not (group[0].place is None and findings.is_faulty(group[0])):
                    self._locate(group)

    def _under(self, name: str, *columns: str) -> Rows:
        return next(filter(None, (self._rows.get((c, _key(name))) for c in columns if name)), [])

    def _rows_for(self, turn: Utterance) -> Rows:
        if name := turn.place_name:
            rows = self._under(name, "code", "place")
            if not rows and (both := _NAME_AND_CODE.fullmatch(name)):
                # Under another code, a row is about another village of that name.
                by_name = [row for row in self._under(both[1], "place") if "code" not in row[1]]
                return self._under(both[2], "code") or by_name
            return rows
        if turn.place:
            return []
        if rows := self._under(turn.speaker, "speaker") or self._under(turn.recording, "recording"):
            return rows
        # K311a_1 and Bergen_op_Zoom2 are named after their places. The longest start counts.
        ends = [end.start() for end in re.finditer(r"[\W_]|(?<=\D\D)\d+$|$", turn.recording)]
        for start in (turn.recording[:end] for end in reversed(ends)):
            if not start.isdigit() and (rows := self._under(start, "code", "place")):
                self.guessed[turn.recording] = start
                return rows
        return []

    def _locate(self, turns: Sequence[Utterance]) -> None:
        first, places = turns[0], {}
        for where, row in self._rows_for(first):
            try:
                places[parse_place(row.get("lat", ""), row.get("lon", ""))] = where, row
            except InputError as error:
                if not first.place:
                    raise InputError(f"{where}: {error}") from error
        if len(places) == 1:
            [(place, (_, row))] = places.items()
            for turn in turns:
                turn.place = turn.place or place
                turn.place_name = _place_name(row) if "place" in row else turn.place_name
                if turn.region == NO_REGION:
                    turn.region = _name(row.get("region", NO_REGION))
        elif not first.place:
            lines = " and ".join(where for where, _ in places.values())
            ambiguous = f"the name fits two places, at {lines}; use a code, or rename one"
            raise InputError(ambiguous if places else self._how_to_place(first))

    def _how_to_place(self, turn: Utterance) -> str:
        if not turn.place_name:
            return (
                f"{turn.speaker} in {turn.recording} has no place; "
                "give lat and lon, or a place's name, in the corpus or in a --speakers table"
            )
        hint = nearest(turn.place_name, (name for column, name in self._rows if column == "place"))
        return f"the place {turn.place_name!r} has no coordinates; add it to {self.path}{hint}"
