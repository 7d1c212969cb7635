"""Stages 16 and 17: decoding with each adapter."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from espnet_geo.backbones.loading import load_backbone
from espnet_geo.bundle import Bundle
from espnet_geo.data import kaldi
from espnet_geo.data.compose import draw_pairs
from espnet_geo.data.utterance import Utterance, group_by
from espnet_geo.decoding import directory
from espnet_geo.decoding.locator import Location
from espnet_geo.decoding.recognizer import Recognizer, Transcript
from espnet_geo.files import write_json
from espnet_geo.geo.places import centre
from espnet_geo.nn.device import cores_shared_by
from espnet_geo.nn.weights import count_parameters
from espnet_geo.recipe.adapter_stages import MORE_FEATURES
from espnet_geo.recipe.evaluation_steps import assemble, decode_in_jobs, recognizer_for, save_bundle
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.jobs import Once, run_jobs
from espnet_geo.recipe.studies import time_ways, timed_speech
from espnet_geo.recipe.training_steps import tokens_in, training_regions


def _by_label(run: Experiment, utterances: Sequence[Utterance]) -> dict[str, Location]:
    """A training place of the same region; for an unseen region, its own middle."""
    trained = {region: place for place, region in training_regions(run).items()}
    return {
        utterance.id: location
        for region, members in group_by(utterances, lambda u: u.region).items()
        for location in [Location(trained.get(region) or centre({u.known_place for u in members}))]
        for utterance in members
    }


def _ways(
    run: Experiment, bundle: Bundle, utterances: Sequence[Utterance]
) -> dict[str, dict[str, Location] | None]:
    """How the adapter can learn the place."""
    assert bundle.adapters
    if not bundle.needs_place:
        return {"none": None}
    told = {"true": {u.id: Location(u.known_place) for u in utterances}}
    if bundle.adapters.settings.rule == "regional":
        told = {"label": _by_label(run, utterances)}
    return {**told, **({"predicted": None} if bundle.heads else {})}


def evaluate(run: Experiment, part: Path, heads: list[Path], folder: Path) -> None:
    """Write the adapter's bundle, and decode with that."""
    bundle, utterances = assemble(run, [part]), kaldi.read_directory(run.evaluated)
    for path in heads if bundle.needs_place else ():
        bundle.add(path)
    save_bundle(run, bundle, folder / "model")
    recognizer = recognizer_for(run, Once(partial(Bundle.load, folder / "model")))
    for way, locations in _ways(run, bundle, utterances).items():
        decoded = decode_in_jobs(run, f"{run.step}_{way}", recognizer, utterances, locations)
        directory.write_results(folder / "decode" / way, decoded, bundle, way == "predicted")
    adapters = bundle.adapters
    assert adapters
    sizes = {"rank": adapters.settings.rank, "layers": len(adapters.layers)}
    write_json(folder / "decode/facts.json", sizes | {"parameters": count_parameters(adapters)})


def time_adapters(run: Experiment, labels: list[str]) -> None:
    backbone = load_backbone(run.exp / "finetuned")
    (timed, speech), utterances = timed_speech(run, backbone), kaldi.read_directory(run.evaluated)
    ways = {}
    for label in labels:
        bundle = Bundle.load(run.exp / "adapters" / label / "model", backbone).to(run.device)
        for way, at in _ways(run, bundle, utterances).items():
            decode = partial(
                Recognizer(bundle).decode, speech, [at[u.id] for u in timed] if at else None
            )
            ways[f"{label} {way}"] = partial(lambda decode: list(decode()), decode)
    write_json(run.study_results("adapters"), time_ways(run, timed, ways))


def _decode_composed(
    run: Experiment, recognizer: Once[Recognizer], pairs: Mapping[str, list[Utterance]]
) -> dict[str, Transcript]:
    def work(_: int, keys: Sequence[str]) -> Iterable[tuple[str, Transcript]]:
        read = recognizer().bundle.backbone.inputs
        speech = ((k, np.concatenate([x for u in pairs[k] for _, x in read([u])])) for k in keys)
        return directory.decode_speech(recognizer(), speech, None)

    with cores_shared_by(run.nj):
        return dict(run_jobs(run, f"{run.step}_mixed", work, list(pairs), on_device=True))


def _composed_bundle(run: Experiment, parts: list[Path]) -> Bundle:
    bundle = assemble(run, parts)
    for name in run.varieties:
        bundle.backbone.allow_tokens(tokens_in(run.features / MORE_FEATURES / f"{name}_train"))
    return bundle


def decode_varieties(run: Experiment, parts: list[Path], folder: Path) -> None:
    """Each set's folder gets its references too."""
    bundle, part = Once(partial(_composed_bundle, run, parts)), run.config.evaluate_on
    recognizer, sets = recognizer_for(run, bundle), {"dialect": kaldi.read_directory(run.evaluated)}
    sets |= {v: kaldi.read_directory(run.data / f"{v}_{part}", False) for v in run.varieties}
    decoded = {
        name: decode_in_jobs(run, f"{run.step}_{name}", recognizer, said, None)
        for name, said in sets.items()
    }
    if "mixed" not in sets:  # a fixed composed set then stands in
        both, count = sets["dialect"] + sets["second"], len(sets["dialect"])
        seconds, rng = (
            np.array([u.seconds for u in both]),
            np.random.default_rng(run.config.data_seed),
        )
        drawn = draw_pairs(seconds, count, count, bundle().backbone.max_seconds, rng)
        pairs = {f"mixed{n:06d}": [both[index] for index in pair] for n, pair in enumerate(drawn)}
        decoded["mixed"] = _decode_composed(run, recognizer, pairs)
        sets["mixed"] = [
            replace(both[pair.min()], id=key, text=" ".join(u.text for u in pairs[key]))
            for key, pair in zip(pairs, drawn, strict=True)
        ]
    for name, said in sets.items():
        directory.write_results(folder / name, decoded[name], bundle(), two_pass=False)
        kaldi.write_table(folder / name / "text", {u.id: u.text for u in said})
        kaldi.write_table(folder / name / "utt2spk", {u.id: u.speaker for u in said})
