"""Stages 16 and 17: what each step reads, what it writes, and which function does the work."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

from espnet_geo.data.utterance import SETS
from espnet_geo.recipe.config import Candidate
from espnet_geo.recipe.experiment import HEADS, Experiment
from espnet_geo.recipe.planning import (
    adapter_step,
    corpus_step,
    speech_files,
    tables_in,
)
from espnet_geo.recipe.records import Job, Step, Where

# Where composition's features go, from the folder of stage 3's.
MORE_FEATURES = "../composition_features"


def _training_of(run: Experiment, candidate: Candidate) -> Step:
    """Stages 6 and 7 may have trained this very adapter."""
    options, name = run.config.adapter_options(candidate), f"adapter_{candidate.label}"
    for rule in ("lora", "gloria"):
        name = rule if options == run.config.adapter_options(Candidate(rule)) else name
    step = adapter_step(run, name, options)
    regions = tables_in(run.data / "train", names=["utt2region"])
    return replace(step, inputs=[*step.inputs, *regions]) if name.startswith("adapter_") else step


def _files_in(folders: list[Path]) -> list[Path]:
    return [path for folder in folders for path in sorted(folder.rglob("*")) if path.is_file()]


def compare(run: Experiment) -> Iterator[Step]:
    candidates, folder = run.config.compare_adapters, run.exp / "adapters"
    heads = [path for path in map(run.part, HEADS) if run.has_places and path.exists()]
    for candidate in candidates:
        yield (training := _training_of(run, candidate))
        part, own = run.part(training.name), folder / candidate.label
        yield Step(
            f"decode_adapter_{candidate.label}",
            Job("adapter_steps:evaluate", part, heads, own),
            settings=run.search,
            inputs=[
                *run.model_files("finetuned"),
                *(part, *heads),
                *tables_in(run.evaluated, run.data / "train"),
            ],
            bulk_inputs=speech_files(run.evaluated),
            folders=[own],
        )
    labels = [candidate.label for candidate in candidates]
    decoded = _files_in([folder / label / "decode" for label in labels])
    job, timing = Job("adapter_steps:time_adapters", labels), run.study("adapters")
    yield Step("time_adapters", job, {}, decoded, [timing], where=Where.DEVICE_JOB)
    yield Step(
        "score_adapters",
        Job("adapter_report:write_comparison"),
        settings={"against": [[c.label, c.against] for c in candidates]},
        inputs=[*run.note_files, *decoded, run.study_results("adapters")],
        folders=[run.exp / "adapter_results"],
        reused=run.exp / "ADAPTERS.md",
    )


def _varieties(run: Experiment) -> Iterator[Step]:
    demo = asdict(run.config.demo) | {"recordings": run.config.composition.demo_recordings}
    for name, source in run.varieties.items():
        yield corpus_step(run, f"{name}_speech", name, source, demo)
        yield Step(
            f"{name}_split",
            Job("corpus_steps:split_variety", name),
            settings={"seed": run.config.data_seed, "max_seconds": run.config.max_seconds},
            inputs=tables_in(run.data / name),
            folders=[run.data / f"{name}_{part}" for part in SETS],
        )
    sets = [f"{name}_{part}" for name in run.varieties for part in ("train", "dev")]
    folders = [run.data / name for name in sets]
    yield Step(
        "composition_features",
        Job("feature_steps:make_more_features", sets, MORE_FEATURES),
        settings={"folder": str(run.features)},
        inputs=[*run.model_files("finetuned"), *tables_in(*folders)],
        bulk_inputs=speech_files(*folders),
        folders=[(run.features / MORE_FEATURES).resolve()],
    )


def _mixtures(run: Experiment) -> dict[str, tuple[str, float]]:
    """Each adapter's recorded speech, as the start of its sets' names, and its ratio."""
    recorded = f"{MORE_FEATURES}/mixed_" if "mixed" in run.varieties else ""
    shared = {f"1_to_{n:g}": (recorded, n) for n in run.config.composition.composed_per_recorded}
    return shared | {"dialect": ("", 0), "second": (f"{MORE_FEATURES}/second_", 0)}


def compose(run: Experiment) -> Iterator[Step]:
    adapter, folder = run.config.composition.adapter, run.exp / "composition"
    yield from _varieties(run)
    parts: dict[str, list[Path]] = {"none": []}
    for name, (recorded, ratio) in _mixtures(run).items():
        sources = {"recorded": f"{recorded}train", "first": "train"}
        sources["second"] = f"{MORE_FEATURES}/second_train"
        options = run.config.adapter_options(adapter) | {"mixture": sources | {"ratio": ratio}}
        sets = ("train", f"{recorded}dev", *sources.values())
        yield adapter_step(run, f"composed_{name}", options, sets)
        parts[name] = [run.part(f"composed_{name}")]
    tested = [run.evaluated, *(run.data / f"{v}_{run.config.evaluate_on}" for v in run.varieties)]
    for name, own in parts.items():
        yield Step(
            f"decode_composed_{name}",
            Job("adapter_steps:decode_varieties", own, folder / name),
            settings=run.search | {"seed": run.config.data_seed},
            inputs=[*run.model_files("finetuned"), *own, *tables_in(*tested)],
            bulk_inputs=speech_files(*tested),
            folders=[folder / name],
        )
    yield Step(
        "score_composition",
        Job("adapter_report:write_composition", list(parts)),
        settings={"systems": list(parts)},
        inputs=[*run.note_files, *_files_in([folder / name for name in parts])],
        folders=[run.exp / "composition_results"],
        reused=run.exp / "COMPOSITION.md",
    )
