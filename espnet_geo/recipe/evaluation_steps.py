"""Stages 9 and 11: decoding with each system, and the bundle."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from random import Random

from espnet_geo.backbones.loading import load_backbone
from espnet_geo.bundle import Bundle
from espnet_geo.data import kaldi
from espnet_geo.data.trained import TrainedSpeech
from espnet_geo.data.utterance import Utterance, group_by
from espnet_geo.decoding import directory
from espnet_geo.decoding.locator import Location
from espnet_geo.decoding.recognizer import Recognizer, Transcript
from espnet_geo.errors import Problems
from espnet_geo.files import read_json
from espnet_geo.geo.places import centre
from espnet_geo.nn.device import cores_shared_by
from espnet_geo.recipe.config import Section
from espnet_geo.recipe.experiment import HEADS, SYSTEMS, Experiment, System
from espnet_geo.recipe.jobs import Once, run_jobs
from espnet_geo.recipe.report import choice_text
from espnet_geo.reports.maps import landmarks

MOST_LANDMARKS = 60


def assemble(
    run: Experiment,
    parts: Iterable[Path],
    backbone: str = "finetuned",
    search: Section | None = None,
) -> Bundle:
    """`search` adds to the configuration's options. By default it is what was chosen on dev."""
    bundle = Bundle.load(run.exp / backbone)
    given = run.config.search_for(bundle.backbone.has_ctc and bundle.backbone.has_decoder)
    bundle.search = given | (run.chosen_search if search is None else search)
    for path in parts:
        bundle.add(path)
    return bundle


def system_bundle(run: Experiment, system: System, search: Section | None = None) -> Once[Bundle]:
    return Once(partial(assemble, run, run.parts_of(system), system.backbone, search))


def shuffle_places[P](places: Mapping[str, P], seed: int) -> dict[str, P]:
    """Give every place another one, in a random cycle."""
    cycle = sorted(set(places.values()))  # type: ignore[type-var]
    Random(seed).shuffle(cycle)
    other = dict(zip(cycle, cycle[1:] + cycle[:1], strict=True))
    return {key: other[place] for key, place in places.items()}


def recognizer_for(
    run: Experiment, bundle: Once[Bundle], head: str | None = None
) -> Once[Recognizer]:
    return Once(lambda: Recognizer(bundle().to(run.device), head))


def decode_in_jobs(
    run: Experiment,
    name: str,
    recognizer: Callable[[], Recognizer],
    utterances: Sequence[Utterance],
    locations: Mapping[str, Location] | None,
) -> dict[str, Transcript]:
    def work(_: int, shard: Sequence[Utterance]) -> Iterable[tuple[str, Transcript]]:
        speech = directory.speech_of(shard, recognizer().bundle)
        return directory.decode_speech(recognizer(), speech, locations)

    with cores_shared_by(run.nj):
        return dict(run_jobs(run, name, work, utterances, on_device=True))


def _by_speaker(
    run: Experiment,
    name: str,
    recognizer: Once[Recognizer],
    folder: Path,
    utterances: Sequence[Utterance],
) -> dict[str, Location]:
    groups = directory.groups_for("speaker", folder, utterances)

    def locate(_: int, shard: Sequence[list[Utterance]]) -> Iterable[dict[str, Location]]:
        return (directory.pooled_locations(recognizer(), said, groups) for said in shard)

    speakers = list(group_by(utterances, lambda utterance: groups[utterance.id]).values())
    with cores_shared_by(run.nj):
        found = run_jobs(run, f"locate_{name}", locate, speakers, on_device=True)
    return {key: location for own in found for key, location in own.items()}


def _told(
    run: Experiment, system: System, bundle: Bundle, utterances: Sequence[Utterance]
) -> dict[str, Location] | None:
    ids = [utterance.id for utterance in utterances]
    if system.places == "centre":
        table = kaldi.Table(run.data / "train" / "utt2coords")
        return dict.fromkeys(ids, Location(centre({kaldi.place_in(table, key) for key in table})))
    true = directory.given_locations(bundle, run.evaluated / "utt2coords", ids)
    return shuffle_places(true, run.config.seed) if true and system.places == "shuffled" else true


def decode_with(
    run: Experiment,
    name: str,
    system: System,
    bundle: Once[Bundle],
    folder: Path,
    utterances: Sequence[Utterance],
) -> dict[str, Transcript]:
    """Decode utterances of the data directory `folder`, in shards called `name`."""
    recognizer, locations = recognizer_for(run, bundle, system.head), None
    if system.places:
        locations = _told(run, system, bundle(), utterances)
    elif system.pooled:
        locations = _by_speaker(run, name, recognizer, folder, utterances)
    return decode_in_jobs(run, name, recognizer, utterances, locations)


def decode(run: Experiment, name: str) -> None:
    system, problems = SYSTEMS[name], Problems()
    utterances = kaldi.read_speech(run.evaluated, problems)
    problems.raise_if_any()
    bundle = system_bundle(run, system)
    transcripts = decode_with(run, f"decode_{name}", system, bundle, run.evaluated, utterances)
    directory.write_results(run.exp / "decode" / name, transcripts, bundle(), bool(system.head))


def decode_baseline(run: Experiment, folder: Path, name: str) -> None:
    """A model as it was published, with its own search settings."""
    bundle = Once(lambda: Bundle.load(folder, load_backbone(folder, run.choices_for(folder))))
    utterances = kaldi.read_directory(run.evaluated)
    transcripts = decode_in_jobs(
        run, f"decode_{name}", recognizer_for(run, bundle), utterances, None
    )
    directory.write_results(run.exp / "decode" / name, transcripts, bundle(), two_pass=False)


def _training_turns(run: Experiment) -> list[Utterance]:
    """The training set as it was before its turns were joined."""
    turns = {turn.id: turn for turn in kaldi.read_directory(run.data / "all")}
    joined = run.data / "train" / "utt2turns"
    members: Mapping[str, str] = kaldi.Table(joined) if joined.exists() else {}
    return [
        turns.get(key, utterance)  # one that was added by hand stands for itself
        for utterance in kaldi.read_directory(run.data / "train")
        for key in members.get(utterance.id, utterance.id).split()
    ]


def save_bundle(run: Experiment, bundle: Bundle, folder: Path) -> None:
    turns = _training_turns(run)
    names = landmarks(kaldi.read_directory(run.data / "train"))
    replace(
        bundle,
        note=run.note(),
        landmarks=bundle.landmarks or dict(islice(names.items(), MOST_LANDMARKS)),
        trained_speech=TrainedSpeech.read(run.exp / "backbone").adding(turns),
    ).save(folder)


def write_bundle(run: Experiment) -> None:
    """The system that was chosen on dev, with the heads that fit its encoder."""
    name = read_json(run.choice_file)["chosen"]["system"]
    bundle, is_tuned = system_bundle(run, SYSTEMS[name])(), "finetuned" in run.systems
    heads: Iterable[Path] = ()
    if run.has_places and not (name == "pretrained" and (is_tuned or bundle.bounds)):
        heads = map(run.part, HEADS)
    elif not (run.has_places or is_tuned):  # those of an earlier bundle stay
        heads = (path for path in run.start_files if path.name.endswith("head.safetensors"))
    for path in heads:
        bundle.add(path)
    if run.config.fit_to_corpus:  # the demo and the paper keep each command's usual head
        bundle.default_head = SYSTEMS[name].head or bundle.default_head
    save_bundle(run, replace(bundle, choice=choice_text(run)), run.exp / "model")
