"""Ids for recordings, speakers and utterances that meet Kaldi's rules."""

import logging
import os
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path

from espnet_geo.corpus.findings import Findings
from espnet_geo.formats.utterance import Utterance
from espnet_geo.grouping import group_by
from espnet_geo.text import name_key

log = logging.getLogger(__name__)


def name_recordings(turns: Sequence[Utterance]) -> None:
    """A name that several files share takes their folders, as a/int1.wav and b/int1.wav do."""
    by_audio = group_by(turns, lambda turn: turn.audio)
    names = {audio: _plain(group[0].recording) for audio, group in by_audio.items()}
    for alike in group_by(names, names.__getitem__).values():
        if len(alike) > 1:
            shared = os.path.commonpath([Path(str(audio)).parent for audio in alike])
            names |= {audio: _plain(os.path.relpath(str(audio), shared)) for audio in alike}
    taken: Counter[str] = Counter()
    for audio in sorted(names, key=str):
        taken[name := names[audio]] += 1
        name = f"{name}~{taken[name]}" if taken[name] > 1 else name
        for turn in by_audio[audio]:
            turn.recording = name


def _plain(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name) or "_"


def name_channels(turns: Sequence[Utterance]) -> None:
    """Kaldi has one line of audio a recording, so each channel in use becomes one."""
    for name, group in group_by(turns, lambda turn: turn.recording).items():
        if len({turn.channel for turn in group}) > 1:
            for turn in group:
                turn.recording = f"{name}-ch{turn.channel or 0}"


def _person_key(name: str) -> str:
    """Short codes, such as A and A', differ in little by design."""
    return name_key(name) if re.search(r"[^\W\d_]{3}", name) else name.casefold().replace(" ", "_")


def name_speakers(turns: Sequence[Utterance], findings: Findings) -> None:
    """Letter case makes no other person. Names that differ in little more are refused."""
    key = cache(_person_key)
    for alike in group_by(turns, lambda turn: key(turn.speaker)).values():
        usual = Counter(turn.speaker for turn in alike).most_common(1)[0][0]
        for name, group in group_by(alike, lambda turn: turn.speaker).items():
            if name.casefold() != usual.casefold():
                fix = "spell them alike, or rename one"
                findings.fault(group, f"speakers {usual!r} and {name!r} may be one person; {fix}")
        for turn in alike:
            turn.speaker = usual.replace(" ", "_")


def name_turns(turns: Sequence[Utterance]) -> None:
    """Number each speaker's turns in the order of time, whatever the order of the rows."""
    for speaker, group in group_by(turns, lambda turn: turn.speaker).items():
        group.sort(key=lambda turn: (turn.recording, turn.start, turn.seconds, turn.text))
        for number, turn in enumerate(group, 1):
            turn.id = f"{speaker}-{number:06d}"


def order_for_kaldi(utterances: list[Utterance]) -> None:
    """Sort by id. Kaldi needs that to sort the speakers too, which `1_a` and `13_a` do not."""
    utterances.sort(key=lambda utterance: utterance.id)
    if clash := next(((a, b) for a, b in pairwise(utterances) if a.speaker > b.speaker), None):
        log.warning(
            f"{clash[0].id} and {clash[1].id} sort otherwise than their speakers, which Kaldi "
            "refuses; every id now starts with a number for its speaker."
        )
        speakers = sorted({utterance.speaker for utterance in utterances})
        prefix = {who: f"{n:0{len(str(len(speakers)))}d}-" for n, who in enumerate(speakers, 1)}
        for utterance in utterances:
            utterance.id = prefix[utterance.speaker] + utterance.id
        utterances.sort(key=lambda utterance: utterance.id)


def name_recordings_as_utterances(utterances: Sequence[Utterance]) -> None:
    """ESPnet reads no `segments`. Where each file is one utterance, it then needs none."""
    if len({utterance.session for utterance in utterances}) == len(utterances):
        for utterance in utterances:
            utterance.recording = utterance.id if utterance.audio else utterance.recording
