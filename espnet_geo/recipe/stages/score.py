"""Stage 10: RESULTS.md, with its tables and figures in `results/`."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import filterfalse
from pathlib import Path

from espnet_geo.files import copy_file, digest, files_in, read_json, read_text, short_digest
from espnet_geo.formats import kaldi
from espnet_geo.geo.places import Place, centre
from espnet_geo.recipe import budgets, systems
from espnet_geo.recipe.compared import compared
from espnet_geo.recipe.config import Candidate, Section
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.planning import (
    SECTION,
    section_step,
    study_file,
    tables_in,
    write_provenance,
)
from espnet_geo.recipe.studies import atlas, cost, location, perturbation, places, words
from espnet_geo.reports.document import Document
from espnet_geo.reports.table import Cell, ResultTable, markdown_text
from espnet_geo.scoring import margin, tables
from espnet_geo.scoring.evaluation import EvaluationSet
from espnet_geo.scoring.scores import SCORES, Scores
from espnet_geo.scoring.tables import Entries, Entry
from espnet_geo.scoring.word_errors import References
from espnet_geo.text import counted
from espnet_geo.workflow import Job, Step

# In the order of the page, with their stages.
_STUDIES = {
    "cost": (12, cost.plan),
    "location": (12, location.plan),
    "perturbation": (13, perturbation.plan),
    "atlas": (14, atlas.plan),
    "words": (15, words.plan),
}


def add_outside(run: Experiment, hyp_files: Mapping[str, Path]) -> None:
    """Take in other systems' hypotheses, by name. They stay in the tables of later runs."""
    for name, path in hyp_files.items():
        References(run.evaluated / "text").hypotheses(path)
        copy_file(path, systems.hyp_file(run, name))
        systems.mark_outside(run, name)


def _outside_systems(run: Experiment) -> list[str]:
    found = (path.parents[1].name for path in run.exp.glob("decode/*/1best_recog/text"))
    return sorted(set(found) - systems.SYSTEMS.keys())


def _main_sections(run: Experiment) -> list[Step]:
    steps = [_score_step(run)] if run.has_text else []
    if run.has_text and run.more_seeds:
        files = [_scores_folder(own) / "results" / SCORES for own in (run, *run.repeats)]
        seeds = {"seeds": [run.config.seed, *run.more_seeds]}
        steps.append(replace(section_step(run, "seeds", _write_seeds, files), settings=seeds))
    return [*steps, places.section_step(run)] if run.has_heads and not run.is_repeat else steps


def _scores_folder(run: Experiment) -> Path:
    return run.exp / "sections" / "score"


def plan(run: Experiment) -> Iterator[Step]:
    yield from _main_sections(run)
    yield _page_step(run)


def plan_studies(number: int, run: Experiment) -> Iterator[Step]:
    """The studies of a stage, and the page with their sections in it."""
    for stage, study in _STUDIES.values():
        if stage == number:
            yield from study(run)
    yield from filterfalse(run.workflow.is_current, _main_sections(run))
    yield _page_step(run)


def _page_step(run: Experiment) -> Step:
    """Gathers the sections, less the studies of another model or of other settings."""
    sections, absent = [step.folders[0] for step in _main_sections(run)], []
    sections.sort(key=lambda section: section.name != "seeds")  # the page opens with that one
    for name, (stage, study) in _STUDIES.items() if run.has_places and not run.is_repeat else ():
        steps = list(study(run))
        if all(map(run.workflow.is_current, steps)):
            sections.append(steps[-1].folders[0])
        else:
            absent.append(f"{name} (stage {stage})")
    work, page = partial(_write_page, run, sections, absent), run.exp / "RESULTS.md"
    inputs = [*(section / SECTION for section in sections), *files_in(*sections)]
    return Step("results", work, {"absent": absent}, inputs, [run.exp / "results"], reused=page)


def _write_page(run: Experiment, sections: Sequence[Path], absent: Sequence[str], _: Job) -> None:
    page = Document(run.exp / "RESULTS.md", run.exp / "results")
    for section in sections:
        shutil.copytree(section / "results", page.folder, dirs_exist_ok=True)
        page.say(read_text(section / SECTION).rstrip("\n"))
    if absent:
        listed = ", ".join(absent)
        page.say("## Not run", f"These studies have not been run on this model: {listed}.")
    write_provenance(run, page.folder)
    page.write()


def _score_step(run: Experiment) -> Step:
    own = systems.systems_of(run)
    inputs = [systems.hyp_file(run, name) for name in (*own, *_outside_systems(run))]
    inputs += [systems.hyp_file(run, name).with_name("coords") for name in own if own[name].head]
    inputs += [systems.choice_file(run), *budgets.budget_files(run)]
    inputs += tables_in(*(run.data / name for name in run.training_sets))  # for its claims
    if run.has_places:
        inputs.append(study_file(run, "gate_spread"))
    return replace(section_step(run, "score", _write_section, inputs), settings=_settings(run))


def _settings(run: Experiment) -> Section:
    """Those that `compare` shows. A rate that was searched is a result, and is left out."""
    config = run.config
    settings = {"finetuned": config.trainer_options(config.finetuning)}
    if not run.backbone:
        settings["backbone"] = config.trainer_options(config.backbone_training)
        settings |= {"model": config.model, "tokens": asdict(config.tokens)}
    for rule in ("lora", "gloria") if run.has_places else ("lora",):
        settings[rule] = config.adapter_options(Candidate(rule))
    if run.has_places:
        heads = {name: asdict(config.schedule_of(name)) for name in ("crh", "distribution")}
        settings |= heads | {"early": {"block": config.early_block}}
    return settings | {"comparison": asdict(config.comparison), "decode": config.decoding}


def _scores(run: Experiment, test: EvaluationSet, entries: Entries) -> Scores:
    known, trials = systems.systems_of(run), read_json(systems.choice_file(run))["trials"]
    on_dev = {
        system.title: min(trial["wer"] for trial in trials if trial["system"] == name)
        for name, system in systems.shippable(run).items()
        if system.head
    }
    controls = [known[name].title for name in systems.CONTROLS if name in known]
    errors = {e.title: test.by_speaker(e.scored.errors).tolist() for e in entries.values()}
    tables = tables_in(run.data / "train", run.data / "dev", names=kaldi.LABEL_TABLES)
    learnt_from = {"training data": short_digest(repr([*map(digest, tables)]))}
    if run.backbone:
        learnt_from["backbone weights"] = digest(run.model_files("backbone")[-1])
    words, settings = test.by_speaker(test.words).tolist(), _settings(run) | learnt_from
    pooled = [system.title for system in known.values() if system.pooled]
    return Scores(test.fingerprint, run.note(), settings, words, errors, controls, on_dev, pooled)


def _write_seeds(page: Document, run: Experiment, test: EvaluationSet) -> None:
    by_seed = {own.config.seed: Scores.read(_scores_folder(own)) for own in (run, *run.repeats)}
    page.say(
        f"# Results of {markdown_text(run.name)} over {len(by_seed)} seeds",
        markdown_text(run.note()),
        f"WER in percent, pooled over the {test.words.sum():,} words of the "
        f"{run.config.evaluate_on} set. All seeds have the same data.\n"
        f"The rest of this page is of seed {run.config.seed}; the others' are in `seeds/`.",
    )
    margin.write_seeds(page, by_seed)
    if run.has_controls:
        margin.write_margin(page, "seeds_margin", list(by_seed.values()))


def _write_section(page: Document, run: Experiment, test: EvaluationSet) -> None:
    entries = dict(_entries(run, test))
    (scores := _scores(run, test, entries)).write(page.folder)
    _write_summary(page, run, test, entries)
    if run.has_controls:
        margin.write_margin(page, "margin", [scores])
    text, on_dev = systems.choice_on_dev(run)
    page.say(text)
    page.table("choice", on_dev)
    if run.has_places:
        tables.write_error_rates(page, test, entries)
    tables.write_comparison(page, test, entries)
    tables.write_listings(page, test, entries)
    budgets.write_budgets(page, run)
    budgets.write_parameters(page, run)
    if run.has_places:
        _write_gate_spread(page, run)


def _entries(run: Experiment, test: EvaluationSet) -> Iterator[tuple[str, Entry]]:
    for name, system in systems.systems_of(run).items():
        places: dict[str, Place] | None = None
        if system.head:
            coords = kaldi.Table(systems.hyp_file(run, name).with_name("coords"))
            places = {key: kaldi.place_in(coords, key) for key in coords}
        elif system.places == "centre":
            middle = centre({utterance.known_place for utterance in test.train})
            places = {utterance.id: middle for utterance in test.utterances}
        scored, is_gloria = test.score(systems.hyp_file(run, name)), system.adapters == "gloria"
        yield name, Entry(system.title, scored, places, is_gloria and bool(system.head))
    for name in _outside_systems(run):
        systems.refuse_stale_outside(run, name)
        yield name, Entry(f"{name} (outside)", test.score(systems.hyp_file(run, name)))


def _write_summary(page: Document, run: Experiment, test: EvaluationSet, entries: Entries) -> None:
    places = {utterance.place for utterance in test.utterances if utterance.place}
    words = counted(int(test.words.sum()), "word")
    origin = f" from {counted(len(places), 'place')}" if places else ""
    page.say(
        f"# Results of {markdown_text(run.name)}",
        markdown_text(run.note()),
        f"Error rates are in percent, on the {run.config.evaluate_on} set: "
        f"{words} in {counted(len(test.utterances), 'utterance')}, "
        f"by {counted(int(test.speakers.max()) + 1, 'speaker')}{origin}.\n"
        f"{systems.held_out_claim(run, run.config.evaluate_on)} Text is normalised with "
        f"`{test.references.normaliser}`.",
    )
    page.table("summary", tables.main_table(test, entries))
    if not run.has_places:
        page.say(
            "Too few places have transcribed speech to learn from and hold out, so the adapters "
            "are plain LoRA.\n"
            "Intervals come from resampling speakers, and mean little where those are few.",
        )
        return
    page.say(
        "CRH+GLoRIA is the paper's method, and locates each utterance alone. The rows below it go "
        'beyond the paper; "by speaker" hears\nup to 60 s of the speaker, which no other row does. '
        "The gap is that from LoRA to GLoRIA at the true place,\nif GLoRIA leads significantly. "
        "Intervals come from resampling speakers."
    )
    if "joint" in compared(run):
        page.say(
            "Fine-tuning, LoRA and GLoRIA at a constant place are the controls, and have as many "
            "updates as any system.\nThe joint system trains all the weights together with "
            "adapters that use the place."
        )


def _write_gate_spread(page: Document, run: Experiment) -> None:
    spread = read_json(study_file(run, "gate_spread"))
    rows: list[list[Cell]] = [
        ["A gate's standard deviation, % of its mean", 100 * spread["gates"]],
        ["Distance of a place's update from the mean update, %", 100 * spread["update"]],
        [f"Rank channels in use, of {spread['rank']}", spread["components"]],
    ]
    page.say(
        "## How far the gates vary with the place",
        "Over the training places, as means over the layers. With no distance, GLoRIA is LoRA. "
        "Whether the differences help shows in the true place's lead over the shuffled one.",
    )
    page.table("gate_spread", ResultTable(["Measure", "Value"], rows))
