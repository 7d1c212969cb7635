"""Stages 16 and 17: decoding with each adapter."""

import json
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from espnet_geo.bundle import Bundle
from espnet_geo.data import kaldi
from espnet_geo.data.compose import draw_pairs
from espnet_geo.data.utterance import Utterance, group_by
from espnet_geo.decoding import directory
from espnet_geo.decoding.locator import Location
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.files import write_text
from espnet_geo.geo.places import centre
from espnet_geo.nn.device import device_for
from espnet_geo.nn.weights import count_parameters
from espnet_geo.progress import progress
from espnet_geo.recipe.evaluation_steps import assemble, decode_in_jobs, save_bundle
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.training_steps import training_regions


def _by_label(run: Experiment, utterances: Sequence[Utterance]) -> dict[str, Location]:
    """A training place of the same region; for an unseen region, its own middle."""
    trained = {region: place for place, region in training_regions(run).items()}
    return {
        utterance.id: location
        for region, members in group_by(utterances, lambda u: u.region).items()
        for location in [Location(trained.get(region) or centre({u.known_place for u in members}))]
        for utterance in members
    }


def evaluate(run: Experiment, part: Path, heads: list[Path], folder: Path) -> None:
    """Write the adapter's bundle, and decode with it in each way that it can learn the place."""
    bundle, utterances = assemble(run, [part]), kaldi.read_directory(run.evaluated)
    assert bundle.adapters
    settings, parameters = bundle.adapters.settings, count_parameters(bundle.adapters)
    ways: dict[str, dict[str, Location] | None] = {"none": None}
    if settings.rule == "regional":
        ways = {"label": _by_label(run, utterances)}
    elif bundle.needs_place:
        ways = {"true": {u.id: Location(u.known_place) for u in utterances}}
    for path in heads if bundle.needs_place else ():
        bundle.add(path)
        ways["predicted"] = None
    save_bundle(run, bundle, folder / "model")
    recognizer, seconds = Recognizer(bundle.to(device_for(run.ngpu))), {}
    for way, locations in ways.items():
        started = time.perf_counter()
        decoded = decode_in_jobs(run, f"decode_{folder.name}", recognizer, utterances, locations)
        seconds[way] = time.perf_counter() - started
        directory.write_results(folder / "decode" / way, decoded, bundle, way == "predicted")
    facts = {"rank": settings.rank, "layers": len(bundle.adapters.layers), "parameters": parameters}
    write_text(folder / "decode" / "facts.json", json.dumps(facts | {"seconds": seconds}))


def _composed(
    run: Experiment, bundle: Bundle, first: list[Utterance], second: list[Utterance]
) -> Iterator[tuple[Utterance, np.ndarray]]:
    """A fixed mixed set, for want of a recorded one."""
    both, rng = first + second, np.random.default_rng(run.config.data_seed)
    seconds = np.array([utterance.seconds for utterance in both])
    pairs = draw_pairs(seconds, len(first), len(first), bundle.backbone.max_seconds, rng)
    for number, pair in enumerate(pairs):
        parts = [both[index] for index in pair]
        text, speaker = " ".join(u.text for u in parts), both[pair.min()].speaker
        speech = [speech for u in parts for _, speech in bundle.backbone.inputs([u])]
        yield (
            Utterance(f"mixed{number:06d}", "", None, text=text, speaker=speaker),
            np.concatenate(speech),
        )


def decode_varieties(run: Experiment, parts: list[Path], folder: Path) -> None:
    """Each set's folder gets its references too."""
    bundle = assemble(run, parts).to(device_for(run.ngpu))
    recognizer, part = Recognizer(bundle), run.config.evaluate_on
    sets = {"dialect": kaldi.read_directory(run.evaluated)}
    sets |= {v: kaldi.read_directory(run.data / f"{v}_{part}", False) for v in run.varieties}
    decoded = {
        name: decode_in_jobs(run, f"decode_{folder.name}_{name}", recognizer, said, None)
        for name, said in sets.items()
    }
    if "mixed" not in sets:
        sets["mixed"] = []

        def speech() -> directory.Speech:
            for utterance, samples in _composed(run, bundle, sets["dialect"], sets["second"]):
                sets["mixed"].append(utterance)
                yield utterance.id, samples

        results = directory.decode_speech(recognizer, speech(), None)
        decoded["mixed"] = dict(progress("composed speech", results, len(sets["dialect"])))
    for name, said in sets.items():
        directory.write_results(folder / name, decoded[name], bundle, two_pass=False)
        kaldi.write_table(folder / name / "text", {u.id: u.text for u in said})
        kaldi.write_table(folder / name / "utt2spk", {u.id: u.speaker for u in said})
