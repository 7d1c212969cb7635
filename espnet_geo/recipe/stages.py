"""The numbered stages: what each reads, what it writes, and which function does the work."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from espnet_geo.backbones.espnet_files import model_files
from espnet_geo.data import kaldi
from espnet_geo.data.audio import files_behind
from espnet_geo.data.provenance import PROVENANCE
from espnet_geo.data.sources import CorpusFiles
from espnet_geo.data.speech import archives_behind
from espnet_geo.data.utterance import SETS
from espnet_geo.recipe.experiment import FEATURE_FILES, NOTE, STANDARD_SETS, SYSTEMS, Experiment
from espnet_geo.recipe.records import Step


def _job(function: str, *arguments: Any) -> Callable[[], None]:
    """Imported when called, so that a run with nothing to do never loads torch."""
    return lambda: resolve_name(f"espnet_geo.recipe.{function}")(*arguments)


def _tables(
    *folders: Path, names: Sequence[str] = (*kaldi.SPEECH_TABLES, *kaldi.LABEL_TABLES, PROVENANCE)
) -> list[Path]:
    """utt2spk is always listed, so that a directory that is absent gets noticed."""
    return [
        path
        for folder in folders
        for path in (folder / "utt2spk", *kaldi.table_files(folder, names))
    ]


def _audio(*folders: Path) -> Iterator[Path]:
    for folder in folders:
        for wav_scp in kaldi.table_files(folder, ["wav.scp"]):
            for recording in kaldi.read_recordings(wav_scp).values():
                yield from files_behind(recording.audio)
        for feats_scp in kaldi.table_files(folder, ["feats.scp"]):
            yield from archives_behind(kaldi.Table(feats_scp).values())


def _archives(run: Experiment, *sets: str) -> list[Path]:
    return [path for name in sets for path in (run.features / name).glob("*.ark")]


def _data(run: Experiment) -> Iterator[Step]:
    sources = {"all": run.corpus} | ({} if run.backbone else {"standard": run.standard_corpus})
    for name, source in sources.items():
        title = "corpus" if name == "all" else "standard_speech"
        # wav.scp holds absolute paths, so a moved work folder needs a new one.
        settings: dict[str, Any] = {"folder": str(run.data)}
        if not source:
            settings["source"] = asdict(run.config.demo) | {"seed": run.config.seed}
            job = _job("corpus_steps:speak", run, name)
            yield Step(title, job, settings, [], [run.data / name, run.audio(name)])
            continue
        options = run.reading_of(name)
        found = CorpusFiles.find(source, options)
        flags = {flag: str(value) for flag, value in vars(options).items() if value}
        yield Step(
            title,
            _job("corpus_steps:gather", run, source, name),
            settings=settings | {"source": str(source)} | flags,
            inputs=found.tables,
            folders=[run.data / name],
            bulk_inputs=(
                path for path in found.searched(options) if not path.is_relative_to(run.data.parent)
            ),
            files_read=run.files_read(name),
            reused=run.audio(name),
        )


def _split(run: Experiment) -> Iterator[Step]:
    settings = {"seed": run.config.seed, "min_recordings": run.config.min_recordings}
    yield Step(
        "split",
        _job("corpus_steps:split", run),
        settings=settings | {"join_seconds": run.join_seconds},
        inputs=_tables(run.data / "all"),
        folders=[run.data / "report", *(run.data / name for name in SETS), *map(run.audio, SETS)],
        bulk_inputs=_audio(run.data / "all"),
    )
    if not run.backbone:
        folders = [run.data / name for name in STANDARD_SETS]
        job = _job("corpus_steps:split_standard", run)
        yield Step(
            "standard_split",
            job,
            {"seed": run.config.seed},
            _tables(run.data / "standard"),
            folders,
        )


def _features(run: Experiment) -> Iterator[Step]:
    if run.backbone:
        settings, inputs = {}, model_files(run.backbone)
    else:
        settings = {"tokens": asdict(run.config.tokens), "model": run.config.model}
        inputs = [run.data / name / "text" for name in ("train", "standard_train")]
    yield Step(
        "tokens", _job("feature_steps:make_tokens", run), settings, inputs, [run.exp / "tokens"]
    )
    folders = [run.data / name for name in run.training_sets]
    yield Step(
        "features",
        _job("feature_steps:make_features", run),
        settings={"folder": str(run.features)},
        inputs=[run.untrained_config, *run.exp.glob("tokens/*.model"), *_tables(*folders)],
        bulk_inputs=_audio(*folders),
        folders=[run.features],
    )


def _training(
    run: Experiment,
    name: str,
    job: Callable[[], None],
    settings: dict[str, Any],
    start: list[Path],
    sets: tuple[str, ...] = ("train", "dev"),
) -> Step:
    """A step that goes through ESPnet's trainer."""
    adapts = name in ("lora", "gloria")
    places = [run.bounds_file, *(run.features / part / "coords" for part in sets)] if adapts else []
    return Step(
        name,
        job,
        settings,
        inputs=[
            *start,
            *places,
            *(run.features / part / file for part in sets for file in FEATURE_FILES),
        ],
        bulk_inputs=_archives(run, *sets),
        folders=[run.exp / name],
        outputs=[run.summary(name), *([run.part(name)] if adapts else run.model_files(name))],
        trains=True,
    )


def _backbone(run: Experiment) -> Iterator[Step]:
    if run.backbone:
        job = _job("training_steps:adopt_backbone", run)
        yield Step(
            "backbone", job, {}, model_files(run.backbone), [run.exp / "backbone"], trains=True
        )
    else:
        options = run.config.trainer_options(run.config.backbone_training)
        job = _job("training_steps:train_backbone", run, options)
        start = [run.untrained_config, run.data / "standard" / NOTE]
        step = _training(run, "backbone", job, options, start, STANDARD_SETS)
        yield replace(step, outputs=[*step.outputs, run.exp / "backbone" / NOTE])


def _finetune(run: Experiment) -> Iterator[Step]:
    options = run.config.trainer_options(run.config.finetuning)
    job = _job("training_steps:finetune", run, options)
    yield _training(run, "finetuned", job, options, run.model_files("backbone"))


def _adapters(run: Experiment, rule: str) -> Iterator[Step]:
    choice = run.config.adapters
    options = run.config.trainer_options(run.config.adapter_training)
    options["low_rank"] = {"rule": rule, "rank": choice.rank, "targets": choice.targets}
    if rule == "gloria":
        options["penalty_weights"] = {
            "orthogonality": choice.orthogonality,
            "entropy": choice.entropy,
        }
    job = _job("training_steps:train_adapters", run, options)
    yield _training(run, rule, job, options, run.model_files("finetuned"))


def _head(run: Experiment) -> Iterator[Step]:
    cache, sets = run.exp / "encoder_cache", ("train", "dev")
    labels = [run.data / name / table for name in sets for table in ("utt2spk", "utt2coords")]
    yield Step(
        "encoder_cache",
        _job("training_steps:cache_encoder", run),
        settings={},
        inputs=[
            *run.model_files("finetuned"),
            *labels,
            *(run.features / name / "feats.scp" for name in sets),
        ],
        bulk_inputs=_archives(run, *sets),
        folders=[cache],
    )
    yield Step(
        "crh",
        _job("training_steps:train_crh", run),
        settings=asdict(run.config.head) | {"seed": run.config.seed},
        inputs=[
            run.weights("finetuned"),
            run.bounds_file,
            *(cache / f"{name}.json" for name in sets),
        ],
        bulk_inputs=cache.glob("*.f16"),
        folders=[run.exp / "crh"],
        outputs=[run.part("crh"), run.summary("crh")],
        trains=True,
    )


def _decode(run: Experiment) -> Iterator[Step]:
    for name, system in SYSTEMS.items():
        told = ["utt2coords"] if system.places in ("true", "shuffled") else []
        tables = _tables(run.evaluated, names=(*kaldi.SPEECH_TABLES, *told))
        yield Step(
            f"decode_{name}",
            _job("evaluation_steps:decode", run, name),
            settings=run.config.decoding | {"seed": run.config.seed},
            inputs=[*run.model_files(system.backbone), *run.parts_of(system), *tables],
            bulk_inputs=_audio(run.evaluated),
            folders=[run.exp / "decode" / name],
        )


def _score(run: Experiment) -> Iterator[Step]:
    results = run.exp / "results"
    yield Step(
        "score",
        _job("report:write_report", run),
        settings={},
        inputs=[
            *run.note_files,
            *_tables(run.evaluated, run.data / "train"),
            *map(run.hypotheses, SYSTEMS),
            run.hypotheses("crh_gloria").with_name("coords"),
            *map(run.summary, ("finetuned", "lora", "gloria", "crh")),
        ],
        folders=[results],
        outputs=[run.exp / "RESULTS.md", results / "wer_by_region.csv", results / "parameters.csv"],
    )


def _bundle(run: Experiment) -> Iterator[Step]:
    inputs = [*run.note_files, *run.model_files("finetuned"), *run.parts_of(SYSTEMS["crh_gloria"])]
    job = _job("evaluation_steps:write_bundle", run)
    yield Step("bundle", job, run.config.decoding, inputs, [run.exp / "model"], trains=True)


class Stage(NamedTuple):
    title: str
    steps: Callable[[Experiment], Iterator[Step]]


STAGES = {
    1: Stage("data", _data),
    2: Stage("split", _split),
    3: Stage("tokens and features", _features),
    4: Stage("backbone", _backbone),
    5: Stage("fine-tuning", _finetune),
    6: Stage("LoRA", lambda run: _adapters(run, "lora")),
    7: Stage("GLoRIA", lambda run: _adapters(run, "gloria")),
    8: Stage("coordinate regression head", _head),
    9: Stage("decoding", _decode),
    10: Stage("scoring and tables", _score),
    11: Stage("bundle", _bundle),
}
