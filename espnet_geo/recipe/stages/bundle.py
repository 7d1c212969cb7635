"""Stage 11: the bundle, with the system that was chosen on dev."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from espnet_geo.corpus.trained import TrainedSpeech
from espnet_geo.files import read_json
from espnet_geo.formats import kaldi
from espnet_geo.formats.utterance import Utterance
from espnet_geo.recipe import systems
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.planning import tables_in
from espnet_geo.recipe.stages import locator
from espnet_geo.reports.maps import landmarks
from espnet_geo.workflow import Job, Step

if TYPE_CHECKING:
    from espnet_geo.bundle import Bundle

MOST_LANDMARKS = 60


def plan(run: Experiment) -> Iterator[Step]:
    heads = [*map(run.part, locator.trained_heads(run)), locator.choice_file(run)]
    inputs, folder = [*run.note_files, *(heads if run.has_heads else ())], run.exp / "model"
    if not run.has_text:
        inputs += locator.encoder_files(run)
        yield Step("bundle", partial(_write_locator, run), {}, inputs, [folder], trains=True)
        return
    inputs += [systems.choice_file(run), *systems.files_of(run, *systems.shippable(run).values())]
    inputs += [*run.start_files, *tables_in(*(run.data / n for n in run.training_sets))]
    settings = systems.search_of(run) | {"heads": locator.trained_heads(run)}
    yield Step("bundle", partial(_write, run), settings, inputs, [folder], trains=True)


def _write_locator(run: Experiment, _: Job) -> None:
    """The backbone as it was given, with any adapters that it had."""
    bundle = locator.add_heads(run, locator.load_encoder(run))
    replace(bundle, note=run.note(), keeps_level=False).save(run.exp / "model")


def _write(run: Experiment, _: Job) -> None:
    from espnet_geo.bundle import Bundle
    from espnet_geo.recipe.decoding import assemble

    choice = read_json(systems.choice_file(run))
    name = choice["chosen"]["system"]
    system = systems.systems_of(run)[name]
    bundle = assemble(run, systems.parts_of(run, replace(system, head=None)), system)
    if system.adapters == "gloria" and _lora_beats_no_adapters(run, choice):
        bundle.plain_adapters = Bundle(bundle.backbone).add(run.part("lora")).adapters
    if run.has_heads and not (name == "pretrained" and bundle.needs_place):
        bundle.bounds = bundle.bounds if bundle.needs_place else None
        locator.add_heads(run, bundle)
    elif run.start_files and name != "pretrained":  # those of an earlier bundle stay
        earlier = Bundle.load(run.exp / "backbone")
        bundle.heads, bundle.head_choice = earlier.heads, earlier.head_choice
        bundle.bounds = bundle.bounds or earlier.bounds
        bundle.set_head_backbone(earlier.head_backbone if earlier.heads else bundle.backbone)
    if run.config.fit_to_corpus:
        best = None if bundle.needs_place else bundle.head_choice and bundle.head_choice.best
        bundle.default_head = system.head or best or bundle.default_head
    elif system.head != "crh":  # with the paper's system, each command keeps its usual head
        bundle.default_head = system.head or bundle.default_head
    text, on_dev = systems.choice_on_dev(run)
    save_bundle(run, replace(bundle, choice=f"{text}\n\n{on_dev.markdown()}"), run.exp / "model")


def _lora_beats_no_adapters(run: Experiment, choice: Mapping[str, Any]) -> bool:
    """On dev, with the bundle's search. The winner decodes the speech that gets no place."""
    search, known = choice["chosen"]["search"], systems.systems_of(run)
    wers = {
        trial["system"]: trial["wer"] for trial in choice["trials"] if trial["search"] == search
    }
    bare = (name for name, system in known.items() if system == systems.System(system.title))
    return bool(wers["lora"] < wers[next(bare, "pretrained")])


def save_bundle(run: Experiment, bundle: "Bundle", folder: Path) -> None:
    if not bundle.search.get("ngram_weight"):
        bundle = replace(bundle, language_models={})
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
