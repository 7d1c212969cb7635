"""Speakers found with no flags: in joined Dutch speech, and in pyannote's public clips.

The diarisation error rate is NIST's md-eval, from sctk.
"""

import argparse
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path

from benchmarks import fillets
from espnet_geo.audio.reading import whole_recording
from espnet_geo.formats.annotation import Segment
from espnet_geo.formats.rttm import read_rttm
from espnet_geo.reports.table import Cell, ResultTable
from espnet_geo.transcription.cutting import USUAL_CAP_SECONDS, Cutter

Turns = Mapping[str, Sequence[Segment]]  # by recording
_TIMES = ("SCORED SPEAKER", "MISSED SPEAKER", "FALARM SPEAKER", "SPEAKER ERROR")


def found_in(audio: Path, work: Path, count: int | None = None) -> list[Segment]:
    with whole_recording(audio, work) as sounds:
        return Cutter(USUAL_CAP_SECONDS, USUAL_CAP_SECONDS, 0.0, num_speakers=count).cut(sounds, [])


def error_rates(ref: Turns, hyp: Turns, collar: float, work: Path) -> list[float]:
    """Missed, false and wrongly attributed speech, in percent. Overlapping speech is scored."""
    for name, turns in (("ref", ref), ("hyp", hyp)):
        line = "SPEAKER r{} 1 {:.3f} {:.3f} <NA> <NA> s{} <NA>\n"
        lines = [
            line.format(number, s.start, s.seconds, s.speaker.encode().hex())
            for number, own in enumerate(turns.values())
            for s in own
        ]
        (work / name).write_text("".join(lines))
    command = ["sctk", "md-eval", "-c", str(collar), "-r", f"{work}/ref", "-s", f"{work}/hyp"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    scored, *errors = (
        float(re.findall(rf"{name} TIME =\s*([\d.]+)", report)[-1]) for name in _TIMES
    )
    return [100 * seconds / scored for seconds in errors]


def dutch(manifest: Path, work: Path) -> ResultTable:
    _, clips = fillets.read_levels(manifest)
    voices = {
        name: [c for c in clips if c.speaker == name] for name in sorted({c.speaker for c in clips})
    }
    rows: list[list[Cell]] = []
    for name, own in ({"both": clips} | voices).items():
        ref = fillets.write_conversation(clean := work / "clean.wav", own)
        for audio in (clean, fillets.write_poor_tape(clean, work / "tape.wav")):
            hyp = found_in(audio, work)
            wrong = error_rates({name: ref}, {name: hyp}, 0, work)[2]
            rows.append([name, audio.stem, len({s.speaker for s in hyp}), wrong])
    return ResultTable(["Voices", "Sound", "Speakers found", "% to the wrong one"], rows)


def public(repository: Path, work: Path) -> ResultTable:
    ref, hyp, told = {}, {}, {}
    for rttm in (*repository.glob("tests/data/*.rttm"), *repository.glob("src/**/sample.rttm")):
        for annotation in read_rttm(rttm):
            name, tiers = annotation.recording, annotation.tiers
            ref[name] = [Segment(s.start, s.end, speaker=t.name) for t in tiers for s in t.segments]
            audio = rttm.with_name(f"{name.replace('trn00', 'trñ00')}.wav")  # as it is stored
            hyp[name], told[name] = found_in(audio, work), found_in(audio, work, len(tiers))
    counts = [[len({s.speaker for s in own}) for own in turns.values()] for turns in (ref, hyp)]
    print(f"{len(ref)} clips with {counts[0]} speakers, where {counts[1]} were found")
    rows: list[list[Cell]] = []
    for (title, turns), collar in product({"Estimated": hyp, "Given": told}.items(), (0.25, 0)):
        rates = error_rates(ref, turns, collar, work)
        rows.append([title, f"{collar:g}", sum(rates), *rates])
    return ResultTable(["Speakers", "Collar, s", "DER", "Missed", "False", "Wrong speaker"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help="of the Fish Fillets speech")
    parser.add_argument("pyannote", type=Path, help="a clone of pyannote-audio")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        print(dutch(args.manifest, Path(work)).markdown())
        print(public(args.pyannote, Path(work)).markdown())


if __name__ == "__main__":
    main()
