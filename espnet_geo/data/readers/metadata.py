"""What a table's row says about speech, and the tables of speakers and of places."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path

from espnet_geo.data.findings import Findings
from espnet_geo.data.readers.sheets import Columns, Row, read_rows
from espnet_geo.data.text import clean_text
from espnet_geo.data.utterance import NO_REGION, SETS, Utterance, group_by
from espnet_geo.errors import InputError
from espnet_geo.geo.places import Place, parse_place

_CODES = ("kloeke", "kloekecode", "placecode", "placeid")
_NAMES = ("placename", "location", "locality", "town", "village", "city", "plaats")
_RECORDINGS = ("recordingid", "file", "filename", "transcript", "opname")
_LOCATION = {
    "lat": ("latitude", "breedtegraad"),
    "lon": ("longitude", "long", "lng", "lengtegraad"),
    "region": ("regio", "dialectregion"),
}
SPEAKER_COLUMNS = _LOCATION | {
    "speaker": ("speakerid", "spk", "participant", "informant", "spreker"),
    "place": _CODES + _NAMES,
    "role": ("rol",),
    "split": ("set", "subset", "partition"),
    "channel": (),
}
_SET_NAMES = {name: name for name in SETS} | {
    "training": "train", "valid": "dev", "val": "dev", "validation": "dev",
    "development": "dev", "eval": "test", "testing": "test",
}  # fmt: skip
_INTERVIEWER_ROLES = re.compile(
    r"interviewer|interviewster|enqu[eê]t(eur|rice)|field ?worker|veldwerker|investigator"
    r"|researcher|onderzoeker|^int$",
    re.IGNORECASE,
)
_INTERVIEWER_NAMES = re.compile(r"(?i:(?<![a-z])interview(st)?er|^int_[a-z]+$)|^INT$")
_KEYS = ("recording", "tier", "speaker")


def named_as_interviewer(name: str) -> bool:
    return bool(_INTERVIEWER_NAMES.search(name))


@lru_cache(4096)
def _key(name: str) -> str:
    return clean_text(name).casefold().replace("\\", "/").replace("_", " ")


_place = lru_cache(4096)(parse_place)
_name = lru_cache(4096)(clean_text)


def _coordinates(row: Row) -> Place | None:
    return _place(row.get("lat", ""), row.get("lon", "")) if "lat" in row or "lon" in row else None


def describe(turns: Iterable[Utterance], row: Row) -> None:
    """Give the turns what a row of SPEAKER_COLUMNS says."""
    place, subset = _coordinates(row), _SET_NAMES.get(row.get("split", "").lower())
    if "split" in row and not subset:
        raise InputError(f"split is {row['split']!r}; give {', '.join(SETS)}")
    if "channel" in row and not re.fullmatch("[1-9][0-9]?", row["channel"]):
        raise InputError(f"channel is {row['channel']!r}; give its number, counted from 1")
    for turn in turns:
        if place or "place" in row:
            turn.place, turn.place_name = place, _name(row.get("place", ""))
        if "region" in row:
            turn.region = _name(row["region"])
        if "role" in row:
            turn.interviewer = bool(_INTERVIEWER_ROLES.search(row["role"]))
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
    )

    def __init__(self, path: Path | None, findings: Findings) -> None:
        self.path = path
        self._rows: dict[tuple[str, str], list[tuple[str, Row]]] = {}
        self._speakers_in: dict[str, list[str]] = {}
        for where, row in read_rows(path, self.COLUMNS, findings) if path else ():
            with findings.at(where):
                describe([], row)
                recording = _key(row.get("recording", ""))
                who = _key(row.get("tier") or row.get("speaker", ""))
                self._rows.setdefault((recording, who), []).append((where, row))
                if recording and who and "tier" not in row:
                    self._speakers_in.setdefault(recording, []).append(who)

    def row_for(self, recordings: Iterable[str], names: Iterable[str] = ()) -> Row:
        """What the rows say about someone of these names in a recording of these names.

        A row about both overrides one about the speaker, and that one about the recording.
        """
        recordings, names = ([*dict.fromkeys(map(_key, keys))] for keys in (recordings, names))
        own = self._agreed(product(recordings, names))
        general = self._agreed(product([""], names))
        person = self._agreed([("", _key((general | own).get("speaker", "")))])
        row: Row = {}
        for layer in (self._agreed(product(recordings, [""])), person, general, own):
            if layer.keys() & {"lat", "place"}:
                row = {name: row[name] for name in row.keys() - {"lat", "lon", "place", "region"}}
            row |= layer
        return row

    def sole_speaker(self, recordings: Iterable[str]) -> list[str]:
        """The speaker of a recording for which the table names only one."""
        names = {who for name in recordings for who in self._speakers_in.get(_key(name), ())}
        return list(names) if len(names) == 1 else []

    def _agreed(self, keys: Iterable[tuple[str, str]]) -> Row:
        merged: dict[str, tuple[str, str]] = {}
        for where, row in (entry for key in keys if any(key) for entry in self._rows.get(key, ())):
            for name, value in row.items():
                first, first_where = merged.setdefault(name, (value, where))
                if _key(first) != _key(value) and name not in ("recording", "tier"):
                    raise InputError(
                        f"{where} gives the {name} {value!r} and {first_where} gives {first!r}; "
                        "keep one, or tell them apart in a `recording` column"
                    )
        return {name: value for name, (value, _) in merged.items()}


def _place_header_lacks(found: Collection[str]) -> str:
    lacking = [name for name in ("lat", "lon") if name not in found]
    return ", ".join(lacking + ["place or code"] * (not {*found} - _LOCATION.keys()))


class PlaceTable:
    """Coordinates and regions, by any of a row's names and codes."""

    COLUMNS = Columns(
        _LOCATION
        | {
            "place": (*_NAMES, "name", "naam"),
            "code": (*_CODES, "id"),
            "recording": _RECORDINGS,
            "speaker": SPEAKER_COLUMNS["speaker"],
        },
        _place_header_lacks,
    )

    def __init__(self, path: Path | None, findings: Findings) -> None:
        self.path = path
        self._rows: dict[str, list[tuple[str, Row]]] = {}
        # A gazetteer may have gaps, so a row is checked only once it is used.
        for where, row in read_rows(path, self.COLUMNS, findings) if path else ():
            names = [row[column] for column in row.keys() - _LOCATION.keys()]
            stems = [Path(row["recording"]).stem] if "recording" in row else []
            for key in set(map(_key, names + stems)):
                self._rows.setdefault(key, []).append((where, row))

    def locate(self, turns: Sequence[Utterance], findings: Findings) -> None:
        """Fill in missing places and regions. A turn that stays without a place is faulty."""
        open_turns = (t for t in turns if not t.place or (self.path and t.region == NO_REGION))
        for group in group_by(
            open_turns, lambda t: (t.place, t.place_name, t.recording, t.speaker)
        ).values():
            with findings.on(*group):
                if not (group[0].place is None and findings.is_faulty(group[0])):
                    self._locate(group)

    def _locate(self, turns: Sequence[Utterance]) -> None:
        first = turns[0]
        # K311a_1 and Gent-2 are named after their places.
        stem = re.sub(r"[\W_]+\d*$|(?<=\D\D)\d+$", "", first.recording)
        guesses = [first.speaker, first.recording, stem, re.split("[_ ]", first.recording)[0]]
        names = _names_in(first.place_name) if first.place_name else guesses
        name = next((name for name in names if _key(name) in self._rows), None)
        if name is None or (first.place and not first.place_name):
            if not first.place:
                raise InputError(self._how_to_place(first))
            return
        places = {}
        for where, row in self._rows[_key(name)]:
            try:
                places[parse_place(row.get("lat", ""), row.get("lon", ""))] = where, row
            except InputError as error:
                if not first.place:
                    raise InputError(f"{where}: {error}") from error
        if len(places) == 1:
            [(place, (_, row))] = places.items()
            for turn in turns:
                turn.place = turn.place or place
                turn.place_name = _name(row.get("place", turn.place_name))
                if turn.region == NO_REGION:
                    turn.region = _name(row.get("region", NO_REGION))
        elif not first.place:
            lines = " and ".join(where for where, _ in places.values())
            raise InputError(f"{name!r} is in two places, at {lines}; use a code, or rename one")

    def _how_to_place(self, turn: Utterance) -> str:
        if not turn.place_name:
            return (
                f"{turn.speaker} in {turn.recording} has no place; "
                "give lat and lon, or a place's name, in the corpus or in a --speakers table"
            )
        mend = f"add it to {self.path}" if self.path else "give a table of them with --places"
        return f"the place {turn.place_name!r} has no coordinates; {mend}"


def _names_in(place_name: str) -> list[str]:
    """`Zittaart (K311a)` is looked up whole, then by its code, then by its name."""
    both = re.fullmatch(r"(.+) \(([A-Z]\d{3}\w?)\)", place_name)
    return [place_name, both[2], both[1]] if both else [place_name]
