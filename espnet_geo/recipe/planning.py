"""What the plans of all stages share."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from espnet_geo.data import kaldi
from espnet_geo.data.audio import files_behind
from espnet_geo.data.provenance import PROVENANCE
from espnet_geo.data.sources import CorpusFiles
from espnet_geo.data.speech import archives_behind
from espnet_geo.data.utterance import SETS
from espnet_geo.recipe.experiment import FEATURE_FILES, Experiment
from espnet_geo.recipe.records import Job, Step, Where

_ALL_TABLES = (*kaldi.SPEECH_TABLES, *kaldi.LABEL_TABLES, PROVENANCE)


def tables_in(*folders: Path, names: Sequence[str] = _ALL_TABLES) -> list[Path]:
    """utt2spk is always listed, so that a directory that is absent gets noticed."""
    return [
        path
        for folder in folders
        for path in (folder / "utt2spk", *kaldi.table_files(folder, names))
    ]


def speech_files(*folders: Path) -> Iterator[Path]:
    for folder in folders:
        for wav_scp in kaldi.table_files(folder, ["wav.scp"]):
            for recording in kaldi.read_recordings(wav_scp).values():
                yield from files_behind(recording.audio)
        for feats_scp in kaldi.table_files(folder, ["feats.scp"]):
            yield from archives_behind(kaldi.Table(feats_scp).values())


def archives_of(run: Experiment, *sets: str) -> list[Path]:
    return [path for name in sets for path in (run.features / name).glob("*.ark")]


def corpus_step(
    run: Experiment, title: str, name: str, source: Path | None, demo: dict[str, Any]
) -> Step:
    """Read a corpus into `data/NAME/name`, or without one speak it at the size in `demo`."""
    # wav.scp holds absolute paths, so a moved work folder needs a new one.
    settings: dict[str, Any] = {"folder": str(run.data)}
    if not source:
        settings["source"] = demo | {"seed": run.config.data_seed}
        job = Job("corpus_steps:speak", name)
        return Step(title, job, settings, [], [run.data / name, run.audio(name)])
    options = run.reading_of(name)
    found = CorpusFiles.find(source, options)
    flags = {flag: str(value) for flag, value in vars(options).items() if value}
    return Step(
        title,
        Job("corpus_steps:gather", source, name),
        settings=settings | {"source": str(source)} | flags,
        inputs=found.tables,
        folders=[run.data / name],
        bulk_inputs=(
            path for path in found.searched(options) if not path.is_relative_to(run.data.parent)
        ),
        files_read=run.files_read(name),
        reused=run.audio(name),
        where=Where.PROCESSOR_JOB,
    )


def training_step(
    run: Experiment,
    name: str,
    job: Job,
    settings: dict[str, Any],
    start: list[Path],
    sets: tuple[str, ...] = ("train", "dev"),
) -> Step:
    """A step that goes through ESPnet's trainer."""
    adapts = "low_rank" in settings
    places = [run.bounds_file, *(run.features / part / "coords" for part in sets if part in SETS)]
    return Step(
        name,
        job,
        settings,
        inputs=[
            *start,
            *(places if adapts and run.has_places else ()),
            *(run.features / part / file for part in sets for file in FEATURE_FILES),
        ],
        bulk_inputs=archives_of(run, *sets),
        folders=[run.exp / name],
        outputs=[run.summary(name), *([run.part(name)] if adapts else run.model_files(name))],
        trains=True,
        where=Where.TEAM,
    )


def adapter_step(
    run: Experiment, name: str, options: dict[str, Any], sets: tuple[str, ...] = ("train", "dev")
) -> Step:
    """`sets` start with those for training and validation."""
    job = Job("training_steps:train_adapters", name, options, sets)
    start = [*run.model_files("finetuned"), *run.start_files]
    return training_step(run, name, job, options, start, sets)
