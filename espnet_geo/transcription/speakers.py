"""Speakers' names and roles. They apply to a finished result, so changing them decodes nothing."""

import glob
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from espnet_geo.corpus.findings import Findings
from espnet_geo.corpus.metadata import SpeakerTable, interviews, named_as_interviewer
from espnet_geo.formats.tiers import FIRST_VOICE, matches, refuse_unmatched
from espnet_geo.text import clean_text
from espnet_geo.transcription.inputs import Recording
from espnet_geo.transcription.interview import Interview
from espnet_geo.transcription.options import MOST_SPEAKERS, TranscribeOptions
from espnet_geo.transcription.turns import speakers_in

TABLE = "speakers.csv"  # in the output folder


class Speaker(NamedTuple):
    name: str
    is_interviewer: bool


class Speakers:
    def __init__(self, options: TranscribeOptions, output_dir: Path) -> None:
        self._options, usual = options, output_dir / TABLE
        path = options.speakers or (usual if usual.is_file() else None)
        self._table = SpeakerTable(path, findings := Findings())
        findings.raise_if_any()
        self._found: set[str] = set()
        self._renamed = {clean_text(old).casefold(): new for old, new in options.rename.items()}

    def speaker(self, recording: Sequence[str], label: str) -> Speaker:
        """`recording` has the names that it goes by."""
        key = label or FIRST_VOICE
        row = self._table.row_for(recording, [key])
        name = clean_text(self._renamed.get(key.casefold()) or row.get("speaker", label))
        role = interviews(self._table.row_for(recording, [name]) | row)
        is_listed = matches([key, name], self._options.interviewers)
        return Speaker(name, is_listed or (named_as_interviewer(name) if role is None else role))

    def interviewers(self, interview: Interview) -> set[str]:
        """By their labels."""
        labels = {segment.speaker for segment in interview.segments}
        return {label for label in labels if self.speaker(_names(interview), label).is_interviewer}

    def names(self, interview: Interview) -> dict[str, str]:
        """For each label."""
        labels = {segment.speaker for segment in interview.segments}
        self._found |= {label or FIRST_VOICE for label in labels}
        return {label: self.speaker(_names(interview), label).name for label in sorted(labels)}

    def refuse_unknown(self, recordings: Sequence[Recording], channels: int) -> None:
        """A misspelt tier would lose its speech, and a misspelt interviewer would get a place."""
        options, names = self._options, {""}
        tiers = [t for r in recordings for annotation in r.annotations for t in annotation.tiers]
        refuse_unmatched(
            "--tiers", options.tiers, {n for t in tiers for n in (t.name, t.kind)} | names
        )
        if not (options.interviewers or options.rename or self._table.path):
            return
        labels = set()
        for recording in recordings:
            own = {label for a in recording.annotations for label in speakers_in(a, options.tiers)}
            if options.channels:
                own = {f"channel {number + 1}" for number in range(channels)}
            elif not any(own):
                own = {f"speaker{n + 1}" for n in range(options.num_speakers or MOST_SPEAKERS)}
            keys = [recording.output_name, recording.audio.name, recording.audio.stem]
            labels |= own
            names |= {self.speaker(keys, label).name for label in own}
        refuse_unmatched("--rename", [*map(glob.escape, options.rename)], labels)
        refuse_unmatched("--interviewers", options.interviewers, labels | names)
        self._table.refuse_misspelt(findings := Findings())
        for where in self._table.unmatched_interviewers():
            findings.add(
                f"{where}: is no speaker of that recording; give its `tier`, such as speaker2"
            )
        findings.raise_if_any()

    def refuse_absent(self, done: Sequence[Interview]) -> None:
        """How many voices there are shows only once they are found."""
        names = self._found | {segment.speaker for own in done for segment in own.segments}
        if self._found:
            refuse_unmatched("--rename", [*map(glob.escape, self._options.rename)], self._found)
            refuse_unmatched("--interviewers", self._options.interviewers, names)


def _names(interview: Interview) -> list[str]:
    return [interview.name, interview.audio.name, interview.audio.stem]
