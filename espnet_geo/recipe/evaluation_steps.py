"""Stages 9 and 11: decoding with each system, and the bundle."""

from collections.abc import Mapping
from random import Random

from espnet_geo.backbones.espnet import Backbone
from espnet_geo.bundle import Bundle
from espnet_geo.data import kaldi
from espnet_geo.decoding.directory import decode_speech, places_to_use, speech_of, write_results
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.errors import Problems
from espnet_geo.geo.places import Place
from espnet_geo.nn.device import cores_shared_by, device_for
from espnet_geo.recipe.experiment import SYSTEMS, Experiment, System
from espnet_geo.recipe.jobs import run_jobs


def _assemble(run: Experiment, system: System) -> Bundle:
    bundle = Bundle(Backbone.load(run.exp / system.backbone), search=run.config.decoding)
    for path in run.parts_of(system):
        bundle.add(path)
    return bundle


def shuffle_places(places: Mapping[str, Place], seed: int) -> dict[str, Place]:
    """Give every place another one, in a random cycle."""
    cycle = sorted(set(places.values()))
    Random(seed).shuffle(cycle)
    other = dict(zip(cycle, cycle[1:] + cycle[:1], strict=True))
    return {key: other[place] for key, place in places.items()}


def decode(run: Experiment, name: str) -> None:
    system, problems = SYSTEMS[name], Problems()
    utterances = kaldi.read_speech(run.evaluated, problems)
    problems.raise_if_any()
    bundle, two_pass = _assemble(run, system).to(device_for(run.ngpu)), system.places == "predicted"
    utt2coords = None if two_pass else run.evaluated / "utt2coords"
    places = places_to_use(bundle, utt2coords, (u.id for u in utterances))
    if places and system.places == "shuffled":
        places = shuffle_places(places, run.config.seed)
    recognizer = Recognizer(bundle)
    with cores_shared_by(run.nj):
        transcripts = run_jobs(
            lambda _, shard: decode_speech(recognizer, speech_of(shard, bundle), places),
            utterances,
            run.nj,
            run.logs / f"decode_{name}",
        )
    write_results(run.exp / "decode" / name, dict(transcripts), bundle, two_pass)


def write_bundle(run: Experiment) -> None:
    bundle = _assemble(run, SYSTEMS["crh_gloria"])
    bundle.note = run.note()
    bundle.save(run.exp / "model")
