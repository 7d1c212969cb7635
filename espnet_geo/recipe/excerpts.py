"""A few minutes of each untranscribed speaker, which is all that a head needs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from espnet_geo.audio import vad
from espnet_geo.audio.reading import whole_recording
from espnet_geo.formats.utterance import Utterance
from espnet_geo.grouping import group_by, leading
from espnet_geo.parallel import map_all

SECONDS_A_SPEAKER, SEGMENT_SECONDS = 120.0, 15.0
MOST_WHOLE_SECONDS = 30.0  # a longer turn may hold pauses, music and an interviewer


def _main_voice(turn: Utterance, seconds: float) -> Iterator[Utterance]:
    from espnet_geo.audio.diarisation import find_turns  # slow to import

    if not isinstance(turn.audio, Path):
        return
    with TemporaryDirectory() as scratch, whole_recording(turn.audio, Path(scratch)) as sounds:
        [sound], end = sounds.values(), turn.start + turn.seconds
        [spans] = vad.sample_speech([sound], (turn.start, end), min(seconds, SEGMENT_SECONDS))
        found = [own for own in find_turns(sound, spans) if own.speaker == 0]
    for number, own in enumerate(found):
        yield replace(turn, id=f"{turn.id}-{number:04d}", start=own.start, end=own.end, features="")


def excerpts(turns: Sequence[Utterance], max_seconds: float, nj: int) -> list[Utterance]:
    """Of a long turn, they are the speech of the one who speaks most."""
    seconds = min(max_seconds, MOST_WHOLE_SECONDS)

    def of_speaker(own: list[Utterance]) -> list[Utterance]:
        rng, parts = Random(own[0].id), list[Utterance]()
        for turn in leading(rng.sample(own, len(own)), lambda t: t.seconds, 3 * SECONDS_A_SPEAKER):
            parts += _main_voice(turn, seconds) if turn.seconds > seconds else [turn]
        return [*leading(rng.sample(parts, len(parts)), lambda t: t.seconds, SECONDS_A_SPEAKER)]

    speakers = list(group_by(turns, lambda turn: (turn.speaker, turn.place)).values())
    found = map_all(of_speaker, speakers, nj, "excerpts")
    return sorted((turn for own in found for turn in own), key=lambda turn: turn.id)
