"""What the plans of several stages share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from itertools import chain
from pathlib import Path

from espnet_geo.audio.opener import files_behind
from espnet_geo.corpus.provenance import PROVENANCE
from espnet_geo.corpus.speech import archives_behind
from espnet_geo.files import digest, files_in, write_json
from espnet_geo.formats import kaldi
from espnet_geo.recipe.config import Section
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.systems import evaluation_set
from espnet_geo.reports.document import Document
from espnet_geo.scoring.evaluation import EvaluationSet
from espnet_geo.workflow import Job, Step, Where

SECTION = "section.md"
_ALL_TABLES = (*kaldi.SPEECH_TABLES, *kaldi.LABEL_TABLES, PROVENANCE)
_FEATURE_FILES = ("feats.scp", "speech_shape", "text_int")

Work = Callable[[Experiment, Job], None]
Writer = Callable[[Document, Experiment, EvaluationSet], None]


def tables_in(*folders: Path, names: Sequence[str] = _ALL_TABLES) -> list[Path]:
    """utt2spk is always listed, so that a directory that is absent gets noticed."""
    listed = ([folder / "utt2spk", *kaldi.table_files(folder, names)] for folder in folders)
    return list(chain.from_iterable(listed))


def speech_files(*folders: Path) -> Iterator[Path]:
    for folder in folders:
        for wav_scp in kaldi.table_files(folder, ["wav.scp"]):
            for recording in kaldi.read_recordings(wav_scp).values():
                yield from files_behind(recording.audio)
        for feats_scp in kaldi.table_files(folder, ["feats.scp"]):
            yield from archives_behind(kaldi.Table(feats_scp).values())


def archives_in(*features: Path) -> list[Path]:
    return [path for folder in features for path in folder.glob("*.ark")]


def training_step(
    run: Experiment,
    name: str,
    work: Callable[[Job], None],
    options: Section,
    start: Sequence[Path],
    features: Sequence[Path],
) -> Step:
    """A step that takes ESPnet's trainer from the files `start` over folders of `features`."""
    weights = [run.part(name)] if "low_rank" in options else run.model_files(name)
    return Step(
        name,
        work,
        options,
        inputs=[*start, *(folder / file for folder in features for file in _FEATURE_FILES)],
        bulk_inputs=archives_in(*features),
        folders=[run.exp / name],
        outputs=[run.summary(name), *weights],
        trains=True,
        where=Where.PROCESS_GROUP,
    )


def cache_folder(run: Experiment, is_early: bool) -> Path:
    return run.exp / ("early_cache" if is_early else "encoder_cache")


def study_file(run: Experiment, name: str) -> Path:
    return run.exp / "studies" / name / "results.json"


def study_steps(
    run: Experiment,
    name: str,
    settings: Section,
    model: Sequence[Path],
    measure: Work,
    write: Writer,
) -> Iterator[Step]:
    """A step that measures something on the test set, and one that writes it up."""
    inputs, folder = [*model, *tables_in(run.evaluated)], study_file(run, name).parent
    speech = speech_files(run.evaluated)
    yield Step(name, partial(measure, run), settings, inputs, [folder], bulk_inputs=speech)
    yield section_step(run, f"{name}_section", write, [*model, *files_in(folder)])


def model_with(run: Experiment, *stages: str) -> list[Path]:
    """The files of the fine-tuned backbone, and of what these stages train on it."""
    return [*run.model_files("finetuned"), *map(run.part, stages)]


def section_step(run: Experiment, name: str, write: Writer, inputs: Sequence[Path]) -> Step:
    """A step that writes a section of RESULTS.md, with its tables and figures."""
    folder = run.exp / "sections" / name

    def work(_: Job) -> None:
        page = Document(folder / SECTION, folder / "results", run.note())
        write(page, run, evaluation_set(run))
        page.write()

    shared = [*run.note_files, *tables_in(run.evaluated, run.data / "train")]
    return Step(name, work, {}, [*inputs, *shared, *filter(None, [run.boundary])], [folder])


def write_provenance(run: Experiment, folder: Path) -> None:
    """Digests leave out the tables that hold paths, so they are equal on any machine."""
    sets = [path.parent for path in sorted(run.data.glob("*/utt2spk"))]
    names = ("segments", *kaldi.LABEL_TABLES)
    tables = [path for own in sets for path in kaldi.table_files(own, names)]
    data = {str(path.relative_to(run.data)): digest(path) for path in tables}
    facts = {"note": run.note(), "config": asdict(run.config), "data": data}
    write_json(folder / "provenance.json", run.made_with | facts)
