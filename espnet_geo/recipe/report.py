"""Stage 10: RESULTS.md, with its tables as CSV and its figures in `results/`."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from espnet_geo.data import kaldi
from espnet_geo.data.choose_split import CLAIMS, held_out_by
from espnet_geo.data.split import refuse_leaks
from espnet_geo.data.trained import TRAINED_SPEECH
from espnet_geo.files import read_json
from espnet_geo.geo.area import read_boundary
from espnet_geo.geo.places import Place, centre
from espnet_geo.recipe.experiment import HEADS, Experiment
from espnet_geo.reports import recognition
from espnet_geo.reports.atlas import write_atlas, write_words
from espnet_geo.reports.compare import Scores
from espnet_geo.reports.document import Document
from espnet_geo.reports.location import write_location
from espnet_geo.reports.maps import Map, landmarks
from espnet_geo.reports.perturbation import write_perturbation
from espnet_geo.reports.recognition import ORACLE, Entries, Entry
from espnet_geo.reports.sound_changes import write_sound_changes
from espnet_geo.reports.table import Cell, ResultTable, markdown_text
from espnet_geo.scoring.atlas import Atlas
from espnet_geo.scoring.evaluation import EvaluationSet, Scored
from espnet_geo.scoring.word_changes import word_changes
from espnet_geo.scoring.word_errors import References

_STUDY_STAGES = {"location": 12, "cost": 12, "perturbation": 13, "atlas": 14, "words": 15}


def _claim(run: Experiment, name: str) -> str:
    """What the set `name` shares with the speech that was trained on."""
    claim, start = CLAIMS[held_out_by(run.data / name)], {path.name for path in run.start_files}
    if TRAINED_SPEECH in start:
        return f"In this run: {claim} The backbone never heard it, but may know its speakers."
    if start:
        return (
            f"In this run: {claim} The backbone keeps no record, and may have been trained on it."
        )
    return claim


def choice_text(run: Experiment) -> str:
    """The comparison on dev that chose the bundle's system, as Markdown."""
    choice = read_json(run.choice_file)
    rows: list[list[Cell]] = [
        [
            run.systems[trial["system"]].title,
            ", ".join(f"{name} {value}" for name, value in trial["search"].items()) or "as set",
            trial["wer"],
            "yes" if trial == choice["chosen"] else None,
        ]
        for trial in choice["trials"]
    ]
    why = "did best" if run.config.ship == "best" else "the configuration names, and how it did"
    table = ResultTable(["System", "Search", "WER on dev", "In the bundle"], rows).markdown()
    return (
        f"The bundle has the system that {why} on {choice['words']:,} words of the dev set.\n"
        f"{_claim(run, 'dev')}\n\n{table}"
    )


def evaluation_set(run: Experiment) -> EvaluationSet:
    evaluated, train = kaldi.read_directory(run.evaluated), kaldi.read_directory(run.data / "train")
    # The directories may have been edited since the split.
    refuse_leaks(
        {"train": train, run.config.evaluate_on: evaluated},
        held_out_by(run.evaluated),
    )
    return EvaluationSet(evaluated, References(run.evaluated / "text"), train)


def write_report(run: Experiment, studies: Collection[str]) -> None:
    """`studies` names those whose results are of this model."""
    test = evaluation_set(run)
    entries = dict(_entries(run, test))
    page = Document(run.exp / "RESULTS.md", run.exp / "results", run.note())
    _write_summary(page, run, test, entries)
    if run.has_places:
        recognition.write_error_rates(page, test, entries)
    recognition.write_comparison(page, test, entries)
    recognition.write_listings(page, test, entries)
    _write_parameters(page, run)
    if run.has_places:
        _write_gate_spread(page, run)
        _write_studies(page, run, test, entries[ORACLE].scored, studies)
    errors = {
        entry.title: test.by_speaker(entry.scored.errors).tolist() for entry in entries.values()
    }
    steps = run.compared_steps
    settings = {step.partition("_")[0]: read_json(run.record(step))["settings"] for step in steps}
    words = test.by_speaker(test.words).tolist()
    Scores(test.fingerprint, run.note(), settings, words, errors).write(page.folder)
    run.write_provenance(page.folder)
    page.write()


def _entries(run: Experiment, test: EvaluationSet) -> Iterator[tuple[str, Entry]]:
    for name, system in run.systems.items():
        places: dict[str, Place] | None = None
        if system.head:
            coords = kaldi.Table(run.hypotheses(name).with_name("coords"))
            places = {key: kaldi.place_in(coords, key) for key in coords}
        elif system.places == "centre":
            middle = centre({utterance.known_place for utterance in test.train})
            places = {utterance.id: middle for utterance in test.utterances}
        yield name, Entry(system.title, test.score(run.hypotheses(name)), places)
    for name in run.outside_systems():
        yield name, Entry(f"{name} (outside)", test.score(run.hypotheses(name)))


def _write_summary(page: Document, run: Experiment, test: EvaluationSet, entries: Entries) -> None:
    places = len({utterance.place for utterance in test.utterances if utterance.place})
    page.say(
        f"# Results of {markdown_text(run.name)}",
        markdown_text(run.note()),
        f"Error rates are in percent, on the {run.config.evaluate_on} set: "
        f"{test.words.sum():,} words in {len(test.utterances):,} utterances, "
        f"by {test.speakers.max() + 1} speakers{f' from {places} places' * bool(places)}.\n"
        f"{_claim(run, run.config.evaluate_on)} Text is normalised with "
        f"`{test.references.normaliser}`.",
    )
    page.table("summary", recognition.main_table(test, entries))
    if not run.has_places:
        page.say(
            "There are too few places with coordinates to learn from and hold out, so the adapters "
            "are plain LoRA, and nothing locates a speaker.\n"
            "Intervals come from resampling speakers, and mean little where those are few.",
            choice_text(run),
        )
        return
    page.say(
        "CRH+GLoRIA is the paper's method, and locates each utterance alone. The rows below it go "
        'beyond the paper; "by speaker" hears\nup to 60 s of the speaker, which no other row does. '
        "The gap is that from LoRA to GLoRIA at the true place, if GLoRIA leads.\n"
        "Intervals come from resampling speakers.",
        choice_text(run),
    )


def _write_gate_spread(page: Document, run: Experiment) -> None:
    spread = read_json(run.gate_spread_file)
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


def _write_parameters(page: Document, run: Experiment) -> None:
    counts = {title: read_json(run.summary(stage)) for stage, title in run.trained.items()}
    rows: list[list[Cell]] = [
        [title, count["trainable"], f"{100 * count['trainable'] / count['backbone']:.2f}"]
        for title, count in counts.items()
    ]
    page.say("## Parameters and cost")
    page.table("parameters", ResultTable(["Trained", "Parameters", "% of backbone"], rows))


def _write_cost(page: Document, cost: Mapping[str, Any]) -> None:
    single, speech = cost["seconds"]["one pass"], cost["speech_seconds"]
    rows: list[list[Cell]] = [
        [
            f"Two passes, {HEADS[way]}" if way in HEADS else "One pass, place given",
            f"{seconds:.2f}",
            f"{seconds / speech:.4f}",
            100 * (seconds / single - 1) if way in HEADS else None,
        ]
        for way, seconds in cost["seconds"].items()
    ]
    page.say(f"Decoding {speech:.0f} s of speech on {cost['device']}, as the median of three runs:")
    page.table("cost", ResultTable(["Decoding", "Seconds", "Real-time factor", "Extra %"], rows))


def _write_studies(
    page: Document, run: Experiment, test: EvaluationSet, oracle: Scored, studies: Collection[str]
) -> None:
    results = {name: read_json(run.study_results(name)) for name in studies if name != "atlas"}
    everyone = [*test.train, *test.utterances]
    outline = read_boundary(run.boundary) if run.boundary else None
    area = Map([u.known_place for u in everyone], landmarks(everyone), outline)
    if "cost" in studies:
        _write_cost(page, results["cost"])
    if "location" in studies:
        write_location(page, test, results["location"]["stretches"], HEADS, area)
    if "perturbation" in studies:
        write_perturbation(page, test, oracle, run.study("perturbation"), results["perturbation"])
    if "atlas" in studies:
        write_atlas(page, Atlas.load(run.atlas_file), area)
    if "words" in studies:
        _write_words(page, run, test, oracle, results["words"]["texts"])
    if absent := [
        f"{name} (stage {n})" for name, n in _STUDY_STAGES.items() if name not in studies
    ]:
        page.say(
            "## Not run", f"These studies have not been run on this model: {', '.join(absent)}."
        )


def _write_words(
    page: Document,
    run: Experiment,
    test: EvaluationSet,
    oracle: Scored,
    decoded: list[dict[str, str]],
) -> None:
    index = {utterance.id: number for number, utterance in enumerate(test.utterances)}
    changes, places = [], []
    for texts in decoded:
        members = [index[key] for key in texts]
        said, before = ([column[n] for n in members] for column in (test.texts, oracle.texts))
        changes.append(word_changes(said, before, [*test.references.normalised(texts).values()]))
        places.append([test.utterances[n].known_place for n in members])
    write_words(page, Atlas.load(run.atlas_file), changes)
    if not run.corpus:
        write_sound_changes(page, changes, places)
