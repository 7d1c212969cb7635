"""The stages after training: what each reads, what it writes, and which function does the work."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from espnet_geo.backbones.model_files import bundle_files, model_files
from espnet_geo.backbones.sources import model_name
from espnet_geo.data import kaldi
from espnet_geo.recipe.experiment import HEADS, Experiment, System
from espnet_geo.recipe.planning import speech_files, tables_in
from espnet_geo.recipe.records import Job, Record, Step, Where


def _files_of(run: Experiment, *systems: System) -> list[Path]:
    return [path for s in systems for path in (*run.model_files(s.backbone), *run.parts_of(s))]


def decode(run: Experiment) -> Iterator[Step]:
    yield Step(
        "choose",
        Job("choice:choose"),
        settings=run.config.decoding | {"ship": run.config.ship, "systems": list(run.candidates)},
        inputs=[*_files_of(run, *run.candidates.values()), *tables_in(run.data / "dev")],
        bulk_inputs=speech_files(run.data / "dev"),
        folders=[run.choice_file.parent],
    )
    for name, system in run.systems.items():
        told = ["utt2coords"] if system.places in ("true", "shuffled") else []
        tables = tables_in(run.evaluated, names=(*kaldi.SPEECH_TABLES, *told))
        if system.places == "centre":
            tables.append(run.data / "train" / "utt2coords")
        yield Step(
            f"decode_{name}",
            Job("evaluation_steps:decode", name),
            settings=run.search | {"seed": run.config.seed},
            inputs=[*_files_of(run, system), *tables],
            bulk_inputs=speech_files(run.evaluated),
            folders=[run.exp / "decode" / name],
        )
    for folder in run.baselines:
        name = re.sub(r"[^\w.+-]", "_", model_name(folder)) + "_zero-shot"
        yield Step(
            f"decode_{name}",
            Job("evaluation_steps:decode_baseline", folder, name),
            settings=run.choices_for(folder),
            inputs=tables_in(run.evaluated, names=kaldi.SPEECH_TABLES),
            bulk_inputs=chain(
                model_files(folder), bundle_files(folder), speech_files(run.evaluated)
            ),
            folders=[run.exp / "decode" / name],
        )


def _whole_model(run: Experiment) -> list[Path]:
    return [*run.model_files("finetuned"), *map(run.part, ("gloria", *HEADS))]


def bundle(run: Experiment) -> Iterator[Step]:
    job, heads = Job("evaluation_steps:write_bundle"), map(run.part, HEADS)
    inputs = [*run.note_files, run.choice_file, *_files_of(run, *run.candidates.values())]
    inputs += [*heads] if run.has_places else []
    inputs += [*run.start_files, *tables_in(run.data / "train", run.data / "dev")]
    yield Step("bundle", job, run.search, inputs, [run.exp / "model"], trains=True)


def _study(run: Experiment, name: str, settings: dict[str, Any], inputs: list[Path]) -> Step:
    return Step(
        name,
        Job(f"studies:{name}"),
        settings,
        [*inputs, *tables_in(run.evaluated)],
        folders=[run.study(name)],
        bulk_inputs=speech_files(run.evaluated),
    )


def _gloria(run: Experiment) -> list[Path]:
    return [*run.model_files("finetuned"), run.part("gloria")]


def location(run: Experiment) -> Iterator[Step]:
    heads = [*run.model_files("finetuned"), *map(run.part, HEADS)]
    yield _study(run, "location", {"durations": run.config.studies.durations}, heads)
    cost = _study(run, "cost", run.search, _whole_model(run))
    yield replace(cost, where=Where.DEVICE_JOB)


def perturbation(run: Experiment) -> Iterator[Step]:
    settings = {"radii_km": run.config.studies.radii_km, "seed": run.config.seed}
    area = run.boundary or run.data / "all" / "utt2coords"
    yield _study(run, "perturbation", run.search | settings, [*_gloria(run), area])


def atlas(run: Experiment) -> Iterator[Step]:
    settings = {"components": run.config.studies.components, "seed": run.config.seed}
    yield _study(run, "atlas", settings, [*_gloria(run), *tables_in(run.data / "train")])


def words(run: Experiment) -> Iterator[Step]:
    settings = run.search | {"utterances": run.config.studies.word_utterances}
    yield _study(run, "words", settings, [*_gloria(run), run.atlas_file])


_STUDIES: list[Callable[[Experiment], Iterator[Step]]] = [location, perturbation, atlas, words]


def _current_studies(run: Experiment) -> list[str]:
    """A study of an earlier model, or with other settings, must not pass for this run's."""
    steps = (step for stage in _STUDIES for step in stage(run))
    current = [
        step.name
        for step in steps
        if all(map(Path.is_file, step.inputs))
        and not Record(run.record(step.name), step, run.work_dir).why_stale()
    ]
    return [name for name in current if name != "words" or "atlas" in current]


def score(run: Experiment) -> Iterator[Step]:
    studies = _current_studies(run) if run.has_places else []
    located = (name for name, system in run.systems.items() if system.head)
    yield Step(
        "score",
        Job("report:write_report", studies),
        settings={"studies": studies},
        inputs=[
            *run.note_files,
            *tables_in(run.evaluated, run.data / "train"),
            *map(run.hypotheses, (*run.systems, *run.outside_systems())),
            *(run.hypotheses(name).with_name("coords") for name in located),
            run.choice_file,
            *[run.gate_spread_file] * run.has_places,
            *map(run.summary, run.trained),
            *map(run.record, run.compared_steps),
            *(path for name in studies for path in sorted(run.study(name).iterdir())),
            *filter(None, [run.boundary]),
        ],
        folders=[run.exp / "results"],
        reused=run.exp / "RESULTS.md",
    )
