"""Stage 11: the bundle, with the system that was chosen on dev."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from espnet_geo.corpus.trained import TrainedSpeech
from espnet_geo.files import read_json
from espnet_geo.formats import kaldi
from espnet_geo.formats.utterance import Utterance
from espnet_geo.nn.heads import HEADS
from espnet_geo.recipe import systems
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.planning import tables_in
from espnet_geo.reports.maps import landmarks
from espnet_geo.workflow import Job, Step

if TYPE_CHECKING:
    from espnet_geo.bundle import Bundle

MOST_LANDMARKS = 60


def plan(run: Experiment) -> Iterator[Step]:
    candidates = systems.files_of(run, *systems.shippable(run).values())
    inputs = [*run.note_files, systems.choice_file(run), *candidates]
    if run.has_places:
        inputs += map(run.part, HEADS)
    inputs += [*run.start_files, *tables_in(*(run.data / n for n in run.training_sets))]
    work, folder = partial(_write, run), run.exp / "model"
    yield Step("bundle", work, systems.search_of(run), inputs, [folder], trains=True)


def _write(run: Experiment, _: Job) -> None:
    """It gets the heads that fit its encoder."""
    from espnet_geo.recipe.decoding import assemble

    name = read_json(systems.choice_file(run))["chosen"]["system"]
    system, is_tuned = systems.SYSTEMS[name], run.config.finetunes
    bundle = assemble(run, systems.parts_of(run, system), system.backbone)
    heads: Iterable[Path] = ()
    if run.has_places and not (name == "pretrained" and (is_tuned or bundle.bounds)):
        heads = map(run.part, HEADS)
    elif not (run.has_places or is_tuned):  # those of an earlier bundle stay
        heads = (path for path in run.start_files if path.name.endswith("head.safetensors"))
    for path in heads:
        bundle.add(path)
    if run.config.fit_to_corpus:  # the demo and the paper keep each command's usual head
        bundle.default_head = system.head or bundle.default_head
    save_bundle(run, replace(bundle, choice=systems.choice_text(run)), run.exp / "model")


def save_bundle(run: Experiment, bundle: "Bundle", folder: Path) -> None:
    train = kaldi.read_directory(run.data / "train")
    turns, names = _training_turns(run, train), landmarks(train)
    names = bundle.landmarks or dict(islice(names.items(), MOST_LANDMARKS))
    trained = TrainedSpeech.read(run.exp / "backbone").adding(turns)
    bundle = replace(bundle, note=run.note(), landmarks=names, trained_speech=trained)
    replace(bundle, keeps_level=False).save(folder)


def _training_turns(run: Experiment, train: Sequence[Utterance]) -> list[Utterance]:
    """The training set as it was before its turns were joined."""
    turns = {turn.id: turn for turn in kaldi.read_directory(run.data / "all")}
    joined = run.data / "train" / "utt2turns"
    members: Mapping[str, str] = kaldi.Table(joined) if joined.exists() else {}
    return [
        turns.get(key, utterance)  # one that was added by hand stands for itself
        for utterance in train
        for key in members.get(utterance.id, utterance.id).split()
    ]
