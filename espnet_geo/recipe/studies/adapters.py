"""Stage 16: kinds of adapter side by side, in ADAPTERS.md."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING

from espnet_geo.files import files_in, read_json, write_json
from espnet_geo.formats import kaldi
from espnet_geo.formats.utterance import Utterance
from espnet_geo.geo.places import Place, centre
from espnet_geo.grouping import group_by
from espnet_geo.nn.heads import NEURAL_HEADS
from espnet_geo.recipe import planning
from espnet_geo.recipe.adapting import adapting_step
from espnet_geo.recipe.budgets import history_files, write_curves
from espnet_geo.recipe.compared import compared
from espnet_geo.recipe.config import Candidate
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.rates import compared_step
from espnet_geo.recipe.stages.bundle import save_bundle
from espnet_geo.recipe.stages.decode import MOST_DEV_SECONDS, dev_rate, dev_sample
from espnet_geo.recipe.studies.cost import TIMINGS, range_text, time_modes, timed_speech
from espnet_geo.recipe.systems import evaluation_set, search_of
from espnet_geo.reports.document import Document
from espnet_geo.reports.table import Cell, ResultTable, interval_text, markdown_text
from espnet_geo.scoring.evaluation import rate
from espnet_geo.scoring.significance import bootstrap_interval
from espnet_geo.scoring.tables import DIFFERENCE, difference
from espnet_geo.workflow import Job, Step, Where

if TYPE_CHECKING:
    from espnet_geo.bundle import Bundle

_MODES = {"none": None, "true": "true", "label": "region's label", "predicted": "predicted"}


def _training_of(run: Experiment, candidate: Candidate) -> Step:
    """Stages 6 and 7 may have trained this very adapter."""
    from espnet_geo.nn.rules import rule_named

    options = run.config.adapter_options(candidate)
    for name in {"lora", "gloria"}.intersection(compared(run)):
        if options == run.config.adapter_options(Candidate(name)):
            return compared_step(run, name)
    needs_place = rule_named(candidate.rule).needs_place
    return adapting_step(run, f"adapter_{candidate.label}", options, needs_place)


def plan(run: Experiment) -> Iterator[Step]:
    candidates, folder = run.config.compare_adapters, run.exp / "adapters"
    heads = [path for path in map(run.part, NEURAL_HEADS) if run.has_places and path.exists()]
    tables = planning.tables_in(run.evaluated, run.data / "train", run.data / "dev")
    titles = {}
    for candidate in candidates:
        yield (training := _training_of(run, candidate))
        titles[training.name] = candidate.label
        part, own = run.part(training.name), folder / candidate.label
        yield Step(
            f"decode_adapter_{candidate.label}",
            partial(_evaluate, run, part, heads, own),
            settings=search_of(run) | {"dev_seconds": MOST_DEV_SECONDS},
            inputs=[*planning.model_with(run, training.name), *heads, *tables],
            bulk_inputs=planning.speech_files(run.evaluated, run.data / "dev"),
            folders=[own],
        )
    labels = [candidate.label for candidate in candidates]
    decoded = files_in(*(folder / label / "decode" for label in labels))
    work, timing = partial(_time, run, labels), planning.study_file(run, "adapters")
    yield Step(
        "time_adapters", work, {"runs": TIMINGS}, decoded, [timing.parent], where=Where.DEVICE_JOB
    )
    yield Step(
        "score_adapters",
        partial(_write_page, run, titles),
        settings={"against": [[c.label, c.against] for c in candidates]},
        inputs=[*run.note_files, *decoded, timing, *history_files(run, titles)],
        folders=[run.exp / "adapter_results"],
        reused=run.exp / "ADAPTERS.md",
    )


def _modes(
    run: Experiment, bundle: "Bundle", utterances: Sequence[Utterance]
) -> dict[str, dict[str, Place] | None]:
    """Each way in which the adapter can learn the place, with the places that it is then given."""
    from espnet_geo.recipe.training import training_regions

    assert bundle.adapters
    if not bundle.needs_place:
        return {"none": None}
    mode, places = "true", {u.id: u.known_place for u in utterances}
    if bundle.adapters.rule.by_region:
        # A label stands for a training place of its region; if that is unseen, for its middle.
        mode, trained = "label", {region: at for at, region in training_regions(run).items()}
        for region, members in group_by(utterances, lambda u: u.region).items():
            place = trained.get(region) or centre({u.known_place for u in members})
            places |= {utterance.id: place for utterance in members}
    return {mode: places, "predicted": None} if bundle.heads else {mode: places}


def _evaluate(run: Experiment, part: Path, heads: list[Path], folder: Path, job: Job) -> None:
    """Write the adapter's bundle, and decode with that."""
    from espnet_geo.bundle import Bundle
    from espnet_geo.nn.weights import count_parameters
    from espnet_geo.recipe.decoding import Decoder, assemble

    bundle, utterances = assemble(run, [part]), kaldi.read_directory(run.evaluated)
    if bundle.needs_place:
        for path in heads:
            bundle.add(path)
    save_bundle(run, bundle, folder / "model")
    decoder = Decoder(job, partial(Bundle.load, folder / "model"))
    for mode, places in _modes(run, bundle, utterances).items():
        decoded = decoder.decode(f"{job.step}_{mode}", utterances, places)
        decoder.write(folder / "decode" / mode, decoded, two_pass=mode == "predicted")
    dev, on_dev = dev_sample(run), {}
    for mode, places in _modes(run, bundle, dev).items():
        on_dev[mode] = dev_rate(run, decoder.decode(f"{job.step}_dev_{mode}", dev, places))
    write_json(folder / "decode/dev.json", on_dev)
    adapters = bundle.adapters
    assert adapters
    sizes = {"rank": adapters.settings.rank, "layers": len(adapters.layers)}
    write_json(folder / "decode/facts.json", sizes | {"parameters": count_parameters(adapters)})


def _time(run: Experiment, labels: list[str], job: Job) -> None:
    from espnet_geo.backbones.loading import load_backbone
    from espnet_geo.bundle import Bundle
    from espnet_geo.decoding.locator import Location
    from espnet_geo.decoding.recognizer import Recognizer

    backbone = load_backbone(run.exp / "finetuned")
    timed, speech = timed_speech(run, backbone)
    utterances, modes = kaldi.read_directory(run.evaluated), {}
    for label in labels:
        bundle = Bundle.load(run.exp / "adapters" / label / "model", backbone).to(job.device)
        for mode, at in _modes(run, bundle, utterances).items():
            locations = [Location(at[u.id]) for u in timed] if at else None
            modes[f"{label} {mode}"] = partial(Recognizer(bundle).decode, speech, locations)
    write_json(planning.study_file(run, "adapters"), time_modes(job, timed, modes))


def _write_page(run: Experiment, titles: Mapping[str, str], _: Job) -> None:
    test, candidates = evaluation_set(run), run.config.compare_adapters
    words, timing = test.by_speaker(test.words), read_json(planning.study_file(run, "adapters"))
    times, speech = timing["runs"], timing["speech_seconds"]
    rows: list[list[Cell]] = []
    results, needing_no_place = {}, dict[str, float]()
    for label in (candidate.label for candidate in candidates):
        facts = read_json((folder := run.exp / "adapters" / label / "decode") / "facts.json")
        modes = [mode for mode in _MODES if (folder / mode).exists()]
        results[label] = {m: test.score(folder / m / "1best_recog/text") for m in modes}
        on_dev = read_json(folder / "dev.json")
        if modes[-1] in ("none", "predicted"):
            needing_no_place[label] = on_dev[modes[-1]]
        for mode, scored in results[label].items():
            size = [facts[name] for name in ("rank", "layers", "parameters")]
            interval = interval_text(bootstrap_interval(test.by_speaker(scored.errors), words))
            wers, runs = (on_dev[mode], rate(scored.errors, test.words)), times[f"{label} {mode}"]
            seconds = f"{median(runs):.2f}", range_text(runs)
            rows.append([label, _MODES[mode], *size, *wers, interval, *seconds])
    first_mode = {label: next(iter(modes.values())) for label, modes in results.items()}
    differences = [
        [c.label, _MODES[mode], other, *difference(test, scored, first_mode[other])]
        for c in candidates
        if (other := c.against or candidates[0].label) != c.label
        for mode, scored in results[c.label].items()
    ]
    page = Document(run.exp / "ADAPTERS.md", run.exp / "adapter_results")
    page.say(
        f"# Adapters of {markdown_text(run.name)}",
        markdown_text(run.note()),
        f"WER is pooled over the {words.sum():,} words of the {run.config.evaluate_on} set. "
        f"Seconds are for {speech:.0f} s of it on {timing['device']}, as the median of {TIMINGS}.",
    )
    header = ["Adapter", "Place", "Rank", "Layers", "Parameters", "WER on dev", "WER"]
    page.table("adapters", ResultTable([*header, "95% interval", "Seconds", "Range"], rows))
    if needing_no_place:
        best = markdown_text(min(needing_no_place, key=needing_no_place.__getitem__))
        page.say(f"Choose by dev, never by test. With no place given, {best} does best on dev.")
    page.say("In WER points, with speakers resampled in pairs, and NIST's matched-pair test:")
    header = ["Adapter", "Place", "Against", *DIFFERENCE]
    page.table("differences", ResultTable(header, differences))
    write_curves(page, run, titles)
    planning.write_provenance(run, page.folder)
    page.write()
