"""The tables of error rates, and the listings of errors."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from espnet_geo.files import write_text
from espnet_geo.geo.places import Place, distances_km
from espnet_geo.reports.document import Document
from espnet_geo.reports.table import Cell, ResultTable, interval_text, p_text
from espnet_geo.scoring.alignment import aligned_words
from espnet_geo.scoring.evaluation import EvaluationSet, Groups, Scored, rate
from espnet_geo.scoring.significance import (
    LEAST_SEGMENTS,
    LEAST_SPEAKERS,
    bootstrap_interval,
    crossed_test,
    matched_pairs,
)

BASELINE, ORACLE = "lora", "gloria_oracle"
LISTED_CONFUSIONS = 30
DIFFERENCE = ("Difference", "95% interval", "Segments", "z", "p")


class Entry(NamedTuple):
    """A row of the tables."""

    title: str
    scored: Scored
    places: Mapping[str, Place] | None = None  # predicted, or given for want of any
    may_close_gap: bool = False  # it is the oracle's model, at a predicted place


Entries = Mapping[str, Entry]


def _mean_km(test: EvaluationSet, places: Mapping[str, Place] | None) -> float | None:
    if not (found := [u for u in test.utterances if u.id in (places or ())]) or not places:
        return None
    return float(distances_km([u.known_place for u in found], [places[u.id] for u in found]).mean())


def _significant_gap(test: EvaluationSet, entries: Entries) -> int | None:
    """The errors that the true place saves, if that is more than chance."""
    if ORACLE not in entries:
        return None
    saved = test.by_speaker(entries[BASELINE].scored.errors - entries[ORACLE].scored.errors)
    gap = crossed_test(saved[None], test.by_speaker(test.words))
    return int(saved.sum()) if gap and gap.is_significant and gap.points > 0 else None


def main_table(test: EvaluationSet, entries: Entries) -> ResultTable:
    baseline, gap = entries[BASELINE].scored.errors, _significant_gap(test, entries)
    rows: list[list[Cell]] = []
    for title, scored, places, may_close_gap in entries.values():
        interval = bootstrap_interval(test.by_speaker(scored.errors), test.by_speaker(test.words))
        gained = float((baseline - scored.errors).sum())
        rows.append(
            [
                title,
                rate(scored.errors, test.words),
                interval_text(interval),
                test.mean_of_regions(scored.errors, np.ones(len(test.words), bool)),
                rate(scored.letter_errors, test.letters),
                100 * gained / gap if gap and may_close_gap else None,
                _mean_km(test, places),
            ]
        )
    header = ["WER, pooled", "95% interval", "WER, mean of regions", "CER"]
    header += ["Gap closed %", "Error km"]
    shown = None if ORACLE in entries else -2  # the last two columns are about places
    return ResultTable(["System", *header][:shown], [row[:shown] for row in rows])


def _by_group(
    groups: Groups,
    entries: Entries,
    units: tuple[str, np.ndarray],
    figure: Callable[[Scored, np.ndarray], float | None],
) -> ResultTable:
    name, counts = units
    rows: list[list[Cell]] = [[name, *(int(counts[group].sum()) for group in groups.values())]]
    for entry in entries.values():
        rows.append([entry.title, *(figure(entry.scored, group) for group in groups.values())])
    return ResultTable(["System", *groups], rows)


def write_error_rates(page: Document, test: EvaluationSet, entries: Entries) -> None:
    def pooled(scored: Scored, group: np.ndarray) -> float | None:
        return rate(scored.errors[group], test.words[group])

    def mean(scored: Scored, group: np.ndarray) -> float | None:
        return test.mean_of_regions(scored.errors, group)

    def letters(scored: Scored, group: np.ndarray) -> float | None:
        return rate(scored.letter_errors[group], test.letters[group])

    words = ("Words", test.words)
    by_region = _by_group(test.regions, entries, words, pooled)
    is_seen = (test.groups["Seen"][region].all() for region in test.regions.values())
    seen = ("yes" if answer else "no" for answer in is_seen)
    by_region.rows.insert(0, ["Seen in training", *seen])
    page.say("## WER by region")
    page.table("wer_by_region", by_region)
    page.say(
        "## By group",
        "Seen regions have training speech. Interpolation is inside the training places' convex "
        "hull, widened by their mean spacing; extrapolation is outside it.",
        "WER, pooled over words:",
    )
    page.table("wer_pooled", _by_group(test.groups, entries, words, pooled))
    page.say("WER, as the mean of regions:")
    page.table("wer_mean_of_regions", _by_group(test.groups, entries, words, mean))
    page.say("CER, pooled over characters and spaces:")
    page.table("cer", _by_group(test.groups, entries, ("Characters", test.letters), letters))


def difference(test: EvaluationSet, scored: Scored, baseline: Scored) -> list[Cell]:
    """The cells under DIFFERENCE."""
    more, words = test.by_speaker(scored.errors - baseline.errors), test.by_speaker(test.words)
    result = matched_pairs(zip(scored.steps, baseline.steps, strict=True))
    interval = interval_text(bootstrap_interval(more, words))
    z = None if result.p is None else result.z
    return [rate(more, words), interval, result.segments, z, p_text(result.p)]


def write_comparison(page: Document, test: EvaluationSet, entries: Entries) -> None:
    baseline, others = entries[BASELINE].scored, (e for n, e in entries.items() if n != BASELINE)
    rows = [[entry.title, *difference(test, entry.scored, baseline)] for entry in others]
    page.say(
        "## Against LoRA",
        "Differences are in WER points, and below 0 are better than LoRA. The interval resamples "
        "speakers for both systems at once. Segments, z and p are from NIST's matched-pair "
        "sentence-segment test, which takes segments as independent and so is the more lenient. "
        f"There is no interval under {LEAST_SPEAKERS} speakers, and no test under "
        f"{LEAST_SEGMENTS} segments.",
    )
    page.table("against_lora", ResultTable(["System", *DIFFERENCE], rows))


def write_listings(page: Document, test: EvaluationSet, entries: Entries) -> None:
    rows: list[list[Cell]] = []
    for name, (title, scored, *_) in entries.items():
        write_text(page.folder / "errors" / f"{name}.txt", _listing(test, scored))
        rows.append([title, *map("".join(scored.steps).count, "CSDI")])
    page.say(
        "## Kinds of error",
        f"These are from sclite's alignment, which `{page.link('errors')}/` lists by system. "
        "It can count slightly more errors than the fewest edits, on which WER rests.",
    )
    header = ["System", "Correct", "Substituted", "Deleted", "Inserted"]
    page.table("error_kinds", ResultTable(header, rows))


def _listing(test: EvaluationSet, scored: Scored) -> str:
    blocks, confusions = [], Counter[tuple[str, str]]()
    texts = zip(test.utterances, test.texts, scored.texts, scored.steps, strict=True)
    for utterance, reference, hypothesis, steps in texts:
        columns = []
        for step, ref, hyp in aligned_words(reference.split(), hypothesis.split(), steps):
            width, ref, hyp = max(len(ref), len(hyp)), ref or "*", hyp or "*"
            columns.append([cell.ljust(width) for cell in (ref, hyp, step.strip("C"))])
            confusions[ref, hyp] += step != "C"
        lines = [
            f"{label} {' '.join(column[row] for column in columns)}".rstrip()
            for row, label in enumerate(("REF:", "HYP:", "    "))
        ]
        blocks.append("\n".join([f"{utterance.id} ({utterance.region})", *lines]))
    commonest = (+confusions).most_common(LISTED_CONFUSIONS)
    head = ["Commonest errors", *(f"{count:6d}  {a} -> {b}" for (a, b), count in commonest)]
    return "\n\n".join(["\n".join(head), *blocks]) + "\n"
