"""What training with default settings gains on real speech: the Fish Fillets NG's Dutch.

Every model transcribes one conversation, joined from eight levels that none was trained on.
"""

import argparse
import math
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from lxml import etree

from benchmarks import fillets
from benchmarks.measure import Cost, run_command
from espnet_geo.corpus.drafts import APPROVED, UNCORRECTED
from espnet_geo.corpus.provenance import read_provenance
from espnet_geo.files import read_json
from espnet_geo.formats.annotation import Segment
from espnet_geo.formats.tiers import DECODED
from espnet_geo.normalisers import LETTERS, NORMALISERS
from espnet_geo.recipe.defaults import SMALL
from espnet_geo.reports.table import Cell, ResultTable
from espnet_geo.scoring.alignment import align
from espnet_geo.scoring.significance import matched_pairs
from espnet_geo.scoring.word_errors import WordErrors

LEVELS_AN_INTERVIEW = 4
normalise = NORMALISERS[LETTERS]


class Test:
    def __init__(self, clips: Sequence[fillets.Clip], work: Path, backbone: str) -> None:
        self._audio, self._work = work / "held_out/conversation.wav", work
        if not self._audio.exists():
            fillets.write_conversation(self._audio, clips)
        self._ref = normalise(" ".join(clip.text for clip in clips))
        self._start = self._hyp(Path(backbone).name, backbone, "--language", "nl")

    def _hyp(self, name: str, model: object, *flags: str) -> str:
        folder = self._work / "texts" / name
        run_command("transcribe", self._audio, "--model", model, "--output_dir", folder, *flags)
        segments = read_json(folder / "conversation.json")["segments"]
        return normalise(" ".join(segment["text"] for segment in segments))

    def row(self, name: str, cost: Cost) -> list[Cell]:
        exp = self._work / "exp" / name
        hyps = self._start, self._hyp(name, exp / "model")
        before, after = (WordErrors.between(self._ref, hyp) for hyp in hyps)
        steps = align([(self._ref.split(), hyp.split()) for hyp in hyps])
        drafts, _ = read_provenance(self._work / "data" / name / "all").dropped.get(
            UNCORRECTED, (0, 0)
        )
        p = matched_pairs([(steps[0], steps[1])]).p
        return [
            name,
            read_json(exp / "choice/choice.json")["chosen"]["system"],
            drafts,
            after.words,
            before.wer,
            after.wer,
            100 * (1 - after.errors / before.errors),
            f"{p:.2g}",
            cost.seconds / 60,
            cost.peak_gb,
        ]


def correct(eaf: Path, turns: Sequence[Segment]) -> None:
    """Put the reference in place of the draft, as a person would, and fix the boundaries."""
    tree = etree.parse(eaf)
    slots = {slot.get("TIME_SLOT_ID"): slot for slot in tree.iter("TIME_SLOT")}
    for tier in tree.iter("TIER"):
        is_text = tier.attrib["TIER_ID"].partition("@")[0] == DECODED
        for draft in tier.iter("ALIGNABLE_ANNOTATION") if is_text else ():
            ends = [slots[draft.get(f"TIME_SLOT_REF{side}")] for side in (1, 2)]
            start, end = (int(slot.attrib["TIME_VALUE"]) / 1000 for slot in ends)
            if own := [t for t in turns if start <= (t.start + t.end) / 2 < end]:
                text = " ".join(turn.text for turn in own)
                draft[0].text = text + APPROVED * (text == draft[0].text)
                for slot, seconds in zip(ends, (own[0].start, own[-1].end), strict=True):
                    slot.set("TIME_VALUE", str(round(1000 * seconds)))
    tree.write(eaf, encoding="UTF-8", xml_declaration=True)


def loop(
    levels: Sequence[list[fillets.Clip]], work: Path, backbone: str, rounds: Sequence[int]
) -> Iterator[tuple[str, Cost]]:
    """Transcribe, correct some more interviews, and train on. One is never corrected."""
    audio, texts, interviews = work / "interviews", work / "transcripts", []
    for number in range(sum(rounds) + 1):
        own = levels[number * LEVELS_AN_INTERVIEW :][:LEVELS_AN_INTERVIEW]
        interviews.append(fillets.write_conversation(audio / f"{number}.wav", [*chain(*own)]))
    model, done = [backbone, "--language", "nl"], 0
    for count in rounds:
        rest = [audio / f"{number}.wav" for number in range(done, len(interviews))]
        run_command("transcribe", *rest, "--output_dir", texts, "--model", *model)
        for number in range(done, done := done + count):
            correct(texts / f"{number}.eaf", interviews[number])
        name = f"corrected{done}"
        flags = ["--corpus", texts, "--name", name, "--work_dir", work, "--backbone", model[0]]
        yield name, run_command("run", *flags)
        model = [str(work / "exp" / name / "model")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--backbone", help="default: that of `run`")
    parser.add_argument("--minutes", type=float, nargs="+", default=[math.inf])
    parser.add_argument("--loop", type=int, nargs="+", help="interviews to correct in each round")
    args = parser.parse_args()
    work, (levels, held_out) = args.work_dir.absolute(), fillets.read_levels(args.manifest)
    test = Test(held_out, work, args.backbone or SMALL)

    def train(minutes: float) -> tuple[str, Cost]:
        name = "all" if minutes == math.inf else f"{minutes:g}min"
        clips = fillets.first_minutes(chain(*levels), minutes)
        corpus = fillets.write_manifest(work / f"{name}.csv", clips)
        backbone = ["--backbone", args.backbone] if args.backbone else []
        flags = ["--corpus", corpus, "--name", name, "--work_dir", work, *backbone]
        return name, run_command("run", *flags)

    runs = (
        loop(levels, work, args.backbone or SMALL, args.loop)
        if args.loop
        else map(train, args.minutes)
    )
    header = ["Run", "Chosen", "Drafts left out", "Words", "Backbone's WER", "Bundle's WER"]
    header += ["Fewer errors %", "p", "Minutes", "Peak GB"]
    print(ResultTable(header, [test.row(*run) for run in runs]).markdown())


if __name__ == "__main__":
    main()
