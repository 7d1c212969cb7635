"""NIST's RTTM, as diarisation tools write it."""

import math
from collections import defaultdict
from pathlib import Path

from espnet_geo.errors import InputError, Problems
from espnet_geo.files import read_saved_text
from espnet_geo.formats.annotation import MAX_ANNOTATION_BYTES, Annotation, Segment, Tier
from espnet_geo.text import clean_text

_OTHER_TYPES = {
    "SEGMENT", "NOSCORE", "NO_RT_METADATA", "LEXEME", "NON-LEX", "NON-SPEECH", "FILLER", "EDIT",
    "IP", "SU", "CB", "A/P", "SPKR-INFO",
}  # fmt: skip


def _turn(fields: list[str], line: int) -> tuple[str, str, Segment]:
    try:
        # Tools write a file's or a speaker's name with its spaces, so fields are found from <NA>.
        at = [field.upper() for field in fields].index("<NA>", 5)
        start, seconds = (float(field.replace(",", ".")) for field in fields[at - 2 : at])
        names = [field for field in fields[at + 2 :] if field.upper() != "<NA>"]
        if fields[0].upper() != "SPEAKER" or not 0 <= start <= start + seconds < math.inf:
            raise ValueError
        speaker = " ".join(fields[at + 2 : -2]) or names[0]
    except (ValueError, IndexError):
        raise InputError("write it as `SPEAKER file 1 start duration <NA> <NA> name`") from None
    return " ".join(fields[1 : at - 3]), speaker, Segment(start, start + seconds, "", line)


def read_rttm(path: Path) -> list[Annotation]:
    """One annotation for each recording that the file names."""
    recordings, problems = defaultdict[str, dict[str, Tier]](dict), Problems()
    for number, line in enumerate(read_saved_text(path, MAX_ANNOTATION_BYTES).split("\n"), 1):
        fields = clean_text(line).split()
        if fields and fields[0].upper() not in _OTHER_TYPES and fields[0][0] not in ";#":
            with problems.at(f"{path}:{number}"):
                recording, speaker, turn = _turn(fields, number)
                tier = recordings[recording].setdefault(speaker, Tier(speaker, participant=speaker))
                tier.segments.append(turn)
    problems.raise_if_any()
    return [Annotation(path, name, list(tiers.values())) for name, tiers in recordings.items()]
