"""The numbered stages: what each reads, what it writes, and which function does the work."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from espnet_geo.backbones.model_files import bundle_files, is_whisper, model_files
from espnet_geo.data import kaldi
from espnet_geo.data.trained import TRAINED_SPEECH
from espnet_geo.data.utterance import SETS
from espnet_geo.recipe import adapter_stages
from espnet_geo.recipe import evaluation_stages as evaluation
from espnet_geo.recipe.config import Candidate
from espnet_geo.recipe.experiment import (
    HEADS,
    NOTE,
    STANDARD_SETS,
    Experiment,
)
from espnet_geo.recipe.planning import (
    adapter_step,
    archives_of,
    corpus_step,
    speech_files,
    tables_in,
    training_step,
)
from espnet_geo.recipe.records import Job, Step, Where


def _data(run: Experiment) -> Iterator[Step]:
    demo = asdict(run.config.demo)
    yield corpus_step(run, "corpus", "all", run.corpus, demo)
    if not run.backbone:
        yield corpus_step(run, "standard_speech", "standard", run.standard_corpus, demo)


def _split(run: Experiment) -> Iterator[Step]:
    settings = {"seed": run.config.data_seed, "min_recordings": run.config.min_recordings}
    settings |= {"fit_to_corpus": True} if run.config.fit_to_corpus else {}
    trained = [folder / TRAINED_SPEECH for folder in filter(None, (run.backbone, *run.baselines))]
    yield Step(
        "split",
        Job("corpus_steps:split"),
        settings=settings
        | {"join_seconds": run.join_seconds, "max_seconds": run.config.max_seconds},
        inputs=[
            *tables_in(run.data / "all"),
            *filter(None, [run.boundary]),
            *filter(Path.is_file, trained),
        ],
        folders=[run.data / "report", *(run.data / name for name in SETS)],
        reused=run.audio("joined"),
        bulk_inputs=speech_files(run.data / "all"),
        where=Where.PROCESSOR_JOB,
    )
    if not run.backbone:
        folders = [run.data / name for name in STANDARD_SETS]
        job = Job("corpus_steps:split_standard")
        yield Step(
            "standard_split",
            job,
            {"seed": run.config.data_seed},
            tables_in(run.data / "standard"),
            folders,
        )


def _features(run: Experiment) -> Iterator[Step]:
    settings: dict[str, Any] = dict(run.choices)
    if run.backbone:
        inputs = model_files(run.backbone)
    else:
        settings |= {"tokens": asdict(run.config.tokens), "model": run.config.model}
        inputs = [run.data / name / "text" for name in ("train", "standard_train")]
    job = Job("feature_steps:make_tokens")
    step = Step("tokens", job, settings, inputs, [run.exp / "tokens"], where=Where.PROCESSOR_JOB)
    if run.backbone and is_whisper(run.backbone):  # whose language may have to be found
        heard = tables_in(run.data / "train", names=kaldi.SPEECH_TABLES)
        step = replace(step, inputs=[*inputs, *heard], where=Where.DEVICE_JOB)
    yield step
    model = inputs if run.backbone else [run.untrained_config, *run.exp.glob("tokens/*.model")]
    folders = [run.data / name for name in run.training_sets]
    yield Step(
        "features",
        Job("feature_steps:make_features"),
        settings={"folder": str(run.features)} | run.choices,
        inputs=[*model, *tables_in(*folders, names=(*kaldi.SPEECH_TABLES, "text", "utt2coords"))],
        bulk_inputs=speech_files(*folders),
        folders=[run.features],
    )


def _backbone(run: Experiment) -> Iterator[Step]:
    if run.backbone:
        job = Job("training_steps:adopt_backbone")
        yield Step(
            "backbone",
            job,
            run.choices,
            [*model_files(run.backbone), *bundle_files(run.backbone), run.language_file],
            [run.exp / "backbone"],
            trains=True,
        )
    else:
        options = run.config.trainer_options(run.config.backbone_training)
        job = Job("training_steps:train_backbone", options)
        start = [run.untrained_config, run.data / "standard" / NOTE]
        step = training_step(run, "backbone", job, options, start, STANDARD_SETS)
        yield replace(step, outputs=[*step.outputs, run.exp / "backbone" / NOTE])


def _finetune(run: Experiment) -> Iterator[Step]:
    options = run.config.trainer_options(run.config.finetuning)
    job = Job("training_steps:finetune", options)
    yield training_step(run, "finetuned", job, options, run.model_files("backbone"))


def _adapters(run: Experiment, rule: str) -> Iterator[Step]:
    yield adapter_step(run, rule, run.config.adapter_options(Candidate(rule)))


def _gloria(run: Experiment) -> Iterator[Step]:
    yield from _adapters(run, "gloria")
    inputs = [run.part("gloria"), run.data / "train" / "utt2coords"]
    job = Job("training_steps:measure_gates")
    yield Step("gate_spread", job, {}, inputs, [run.gate_spread_file.parent])


def _heads(run: Experiment) -> Iterator[Step]:
    sets = ("train", "dev")
    labels = [run.data / name / table for name in sets for table in ("utt2spk", "utt2coords")]
    for head in HEADS:
        cache, block = (
            run.encoder_cache(head),
            {"block": run.config.early_block} if head == "early" else {},
        )
        if head != "distribution":  # which reads what the CRH does
            yield Step(
                cache.name,
                Job("head_steps:cache_encoder", head),
                settings=block,
                inputs=[
                    *run.model_files("finetuned"),
                    *labels,
                    *(run.features / name / "feats.scp" for name in sets),
                ],
                bulk_inputs=archives_of(run, *sets),
                folders=[cache],
            )
        yield Step(
            head,
            Job("head_steps:train", head),
            settings=asdict(run.config.schedule_of(head)) | {"seed": run.config.seed} | block,
            inputs=[
                run.model_files("finetuned")[-1],
                run.bounds_file,
                *(cache / f"{name}.json" for name in sets),
            ],
            bulk_inputs=cache.glob("*.f16"),
            folders=[run.exp / head],
            outputs=[run.part(head), run.summary(head)],
            where=Where.TEAM,
            trains=True,
        )


class Stage(NamedTuple):
    title: str
    steps: Callable[[Experiment], Iterator[Step]]
    page: str | None = None  # whose first part is shown at the end of the run
    wanted: Callable[[Experiment], object] = bool
    needs_places: bool = False


STAGES = {
    1: Stage("data", _data),
    2: Stage("split", _split),
    3: Stage("tokens and features", _features),
    4: Stage("backbone", _backbone),
    5: Stage("fine-tuning", _finetune),
    6: Stage("LoRA", lambda run: _adapters(run, "lora")),
    7: Stage("GLoRIA", _gloria, needs_places=True),
    8: Stage("heads that locate", _heads, needs_places=True),
    9: Stage("decoding", evaluation.decode),
    10: Stage("scoring and tables", evaluation.score, "RESULTS.md"),
    11: Stage("bundle", evaluation.bundle),
    12: Stage("location by duration, and its cost", evaluation.location, needs_places=True),
    13: Stage("perturbation", evaluation.perturbation, needs_places=True),
    14: Stage("atlas of the gates", evaluation.atlas, needs_places=True),
    15: Stage("words of each component", evaluation.words, needs_places=True),
    16: Stage(
        "adapters side by side",
        adapter_stages.compare,
        "ADAPTERS.md",
        lambda run: run.config.compare_adapters,
    ),
    17: Stage(
        "composed speech",
        adapter_stages.compose,
        "COMPOSITION.md",
        lambda run: run.config.composition.composed_per_recorded,
    ),
}
