"""Stages 16 and 17: ADAPTERS.md and COMPOSITION.md."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from espnet_geo.data import kaldi
from espnet_geo.data.provenance import read_provenance
from espnet_geo.files import read_json
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.report import evaluation_set
from espnet_geo.reports.document import Document
from espnet_geo.reports.recognition import DIFFERENCE, difference
from espnet_geo.reports.table import Cell, ResultTable, interval_text, markdown_text
from espnet_geo.scoring.evaluation import rate
from espnet_geo.scoring.significance import bootstrap_interval
from espnet_geo.scoring.word_errors import UNITS, References, WordErrors

_PLACES = {"none": None, "true": "true", "label": "region's label", "predicted": "predicted"}
_SETS = {"mixed": "Mixed", "dialect": "Dialect", "second": "Second variety"}
_ALONE = {"dialect": "Dialect's own", "second": "Second variety's own"}


def write_comparison(run: Experiment) -> None:
    test, candidates = evaluation_set(run), run.config.compare_adapters
    words, timing = test.by_speaker(test.words), read_json(run.study_results("adapters"))
    times, speech = timing["seconds"], timing["speech_seconds"]
    rows: list[list[Cell]] = []
    results = {}
    for label in (candidate.label for candidate in candidates):
        facts = read_json((folder := run.exp / "adapters" / label / "decode") / "facts.json")
        ways = [way for way in _PLACES if (folder / way).exists()]
        results[label] = {w: test.score(folder / w / "1best_recog/text") for w in ways}
        for way, scored in results[label].items():
            size = [facts[name] for name in ("rank", "layers", "parameters")]
            interval = interval_text(bootstrap_interval(test.by_speaker(scored.errors), words))
            wer, seconds = rate(scored.errors, test.words), f"{times[f'{label} {way}']:.2f}"
            rows.append([label, _PLACES[way], *size, wer, interval, seconds])
    first_way = {label: next(iter(ways.values())) for label, ways in results.items()}
    differences = [
        [c.label, _PLACES[way], other, *difference(test, scored, first_way[other])]
        for c in candidates
        if (other := c.against or candidates[0].label) != c.label
        for way, scored in results[c.label].items()
    ]
    page = Document(run.exp / "ADAPTERS.md", run.exp / "adapter_results")
    page.say(
        f"# Adapters of {markdown_text(run.name)}",
        markdown_text(run.note()),
        f"WER is pooled over the {words.sum():,} words of the {run.config.evaluate_on} set. "
        f"Seconds are for {speech:.0f} s of it on {timing['device']}, as the median of three.",
    )
    header = ["Adapter", "Place", "Rank", "Layers", "Parameters", "WER", "95% interval", "Seconds"]
    page.table("adapters", ResultTable(header, rows))
    page.say("In WER points, with speakers resampled in pairs, and NIST's matched-pair test:")
    page.table(
        "differences", ResultTable(["Adapter", "Place", "Against", *DIFFERENCE], differences)
    )
    run.write_provenance(page.folder)
    page.write()


def _surer(folders: list[Path], references: References) -> dict[str, str]:
    """Of several systems' hypotheses, the one with the highest score."""
    heard = [references.hypotheses(folder / "text") for folder in folders]
    scores = [kaldi.Table(folder / "score") for folder in folders]
    return {
        key: heard[int(np.argmax([float(own.get(key, "-inf")) for own in scores]))][key]
        for key in references.texts
    }


def _rates(references: References, heard: Mapping[str, str], speakers: kaldi.Table) -> list[Cell]:
    who = np.unique([speakers[key] for key in references.texts], return_inverse=True)[1]
    cells: list[Cell] = []
    for name in UNITS:
        counts = [WordErrors.between(text, heard[k], name) for k, text in references.texts.items()]
        cells.append(WordErrors.pooled(counts).wer)
        if name == "WER":
            columns = zip(*((count.errors, count.words) for count in counts), strict=True)
            errors, words = (np.bincount(who, column) for column in columns)
            cells.append(interval_text(bootstrap_interval(errors, words)))
    return cells


def write_composition(run: Experiment, systems: list[str]) -> None:
    folder, normaliser = run.exp / "composition", read_provenance(run.evaluated).normaliser
    titles = {"none": "None", **_ALONE}
    choices = {titles.get(n) or f"Shared, {n.replace('_to_', ':')}": [n] for n in systems}
    choices["Both own, the surer text"] = list(_ALONE)
    page = Document(run.exp / "COMPOSITION.md", run.exp / "composition_results")
    mixed = (
        "speech that was spoken with a switch"
        if "mixed" in run.varieties
        else "composed from the two held-out sets, as no --mixed_corpus was given. "
        "The recorded share of the training is then dialect alone"
    )
    page.say(
        f"# Composed speech in {markdown_text(run.name)}",
        markdown_text(run.note()),
        f"Ratios are of recorded to composed examples. The mixed set is {mixed}.\n"
        "Every adapter has the same number of updates, so the last row has twice the training.\n"
        "MER is the mixed error rate, which counts Han characters and other words.",
    )
    for name, title in _SETS.items():
        references = References(folder / "none" / name / "text", normaliser)
        speakers, rows = kaldi.Table(references.path.with_name("utt2spk")), []
        for label, own in choices.items():
            heard = _surer([folder / system / name / "1best_recog" for system in own], references)
            rows.append([label, *_rates(references, heard, speakers)])
        words = sum(len(text.split()) for text in references.texts.values())
        page.say(f"{title}: {words:,} words by {len(set(speakers.values()))} speakers.")
        page.table(name, ResultTable(["Adapter", "WER", "95% interval", "CER", "MER"], rows))
    run.write_provenance(page.folder)
    page.write()
