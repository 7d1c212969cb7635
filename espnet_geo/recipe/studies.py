"""Stages 12 to 15: the measurements behind the figures. `report` draws them."""

import json
import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from statistics import median
from typing import Any

import numpy as np
import torch

from espnet_geo.backbones.base import Backbone
from espnet_geo.bundle import Bundle
from espnet_geo.data import kaldi
from espnet_geo.data.speech import FEATURES_PER_SECOND
from espnet_geo.data.utterance import Utterance, group_by
from espnet_geo.decoding.locator import Location, Locator
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.files import write_text
from espnet_geo.geo.area import area_around, read_boundary
from espnet_geo.geo.perturb import UnreachableError, perturb
from espnet_geo.geo.places import Place, distances_km
from espnet_geo.nn.adapters import Gates
from espnet_geo.nn.device import cores_shared_by
from espnet_geo.progress import progress
from espnet_geo.recipe.evaluation_steps import assemble, decode_in_jobs, recognizer_for
from espnet_geo.recipe.experiment import HEADS, Experiment
from espnet_geo.recipe.jobs import Once, run_jobs
from espnet_geo.scoring.atlas import Atlas

SECONDS_PER_SPEAKER = 180
TIMED_SECONDS, TIMINGS = 300, 3
DEFAULT_MARGIN_KM = 10
# Where a component has less of its peak weight than this, switching it off says little.
LEAST_WEIGHT = 0.2

log = logging.getLogger(__name__)


def _model(run: Experiment, *stages: str) -> Once[Bundle]:
    return Once(lambda: assemble(run, map(run.part, stages)).to(run.device))


def _write(run: Experiment, study: str, results: object) -> None:
    write_text(run.study_results(study), json.dumps(results))


def _stretches(
    utterances: Sequence[Utterance], seconds: float, backbone: Backbone
) -> Iterator[tuple[tuple[str, int], np.ndarray]]:
    """Cut each speaker's speech, in order, into whole stretches. Yields their pieces.

    A stretch is known by the speaker's first utterance and its own number.
    """
    _, sample = next(backbone.inputs(utterances[:1]))
    size = round(seconds * (FEATURES_PER_SECOND if sample.ndim == 2 else backbone.sample_rate or 0))
    for said in group_by(utterances, lambda u: (u.speaker, u.place, u.region)).values():
        pieces, room, number = list[np.ndarray](), size, 0
        for _, speech in backbone.inputs(said):
            while len(speech) >= room and number < math.ceil(SECONDS_PER_SPEAKER / seconds):
                yield from (((said[0].id, number), piece) for piece in (*pieces, speech[:room]))
                pieces, speech, room, number = [], speech[room:], size, number + 1
            if number * seconds >= SECONDS_PER_SPEAKER:
                break
            pieces.append(speech)
            room -= len(speech)


def location(run: Experiment) -> None:
    bundle, utterances = _model(run, *HEADS), kaldi.read_directory(run.evaluated)

    def locate(_: int, cases: Sequence[tuple[str, float]]) -> Iterator[list[object]]:
        for head, seconds in cases:
            speech = _stretches(utterances, seconds, bundle().backbone)
            found = Locator(bundle(), head).pooled(speech, math.inf).items()
            yield [[head, seconds, key, *place, radius] for (key, _), (place, radius) in found]

    cases = list(product(HEADS, run.config.studies.durations))
    with cores_shared_by(run.nj):
        found = run_jobs(run, "locating", locate, cases, on_device=True, most=1)
    _write(run, "location", {"stretches": [row for rows in found for row in rows]})


def timed_speech(run: Experiment, backbone: Backbone) -> tuple[list[Utterance], list[np.ndarray]]:
    utterances = kaldi.read_directory(run.evaluated)
    count = 1 + int(np.searchsorted(np.cumsum([u.seconds for u in utterances]), TIMED_SECONDS))
    read = list(backbone.inputs(utterances[:count]))
    return [utterance for utterance, _ in read], [speech for _, speech in read]


def time_ways(
    run: Experiment, timed: Sequence[Utterance], ways: Mapping[str, Callable[[], object]]
) -> dict[str, Any]:
    """Each way of decoding in turn, several times, on the same speech from memory."""
    times: dict[str, list[float]] = {name: [] for name in ways}
    for name in progress("timing", list(ways) * TIMINGS):
        started = time.perf_counter()
        ways[name]()
        times[name].append(time.perf_counter() - started)
    return {
        "speech_seconds": sum(utterance.seconds for utterance in timed),
        "device": run.device if run.ngpu else f"{torch.get_num_threads()} processor threads",
        "seconds": {name: median(taken) for name, taken in times.items()},
    }


def cost(run: Experiment) -> None:
    bundle = _model(run, "gloria", *HEADS)()
    timed, speech = timed_speech(run, bundle.backbone)

    def decoding(head: str, told: bool = False) -> Callable[[], object]:
        # At the predicted places the search is the same, so only the first pass differs.
        recognizer = Recognizer(bundle, head)
        found = dict(recognizer.decode(speech)) if told else {}
        places = [(place := found[n].place) and Location(place) for n in range(len(found))]
        return lambda: list(recognizer.decode(speech, places or None))

    ways = {"one pass": decoding("crh", told=True)} | {head: decoding(head) for head in HEADS}
    _write(run, "cost", time_ways(run, timed, ways))


def _texts(
    run: Experiment,
    name: str,
    recognizer: Once[Recognizer],
    places: Mapping[str, Place],
    utterances: Sequence[Utterance],
) -> dict[str, str]:
    locations = {key: Location(place) for key, place in places.items()}
    transcripts = decode_in_jobs(run, name, recognizer, utterances, locations)
    return {key: transcript.text for key, transcript in transcripts.items()}


def perturbation(run: Experiment) -> None:
    recognizer, utterances = (
        recognizer_for(run, _model(run, "gloria")),
        kaldi.read_directory(run.evaluated),
    )
    ids, true = [u.id for u in utterances], [u.known_place for u in utterances]
    if run.boundary:
        area = read_boundary(run.boundary)
    else:
        table = kaldi.Table(run.data / "all" / "utt2coords")
        area = area_around({kaldi.place_in(table, key) for key in table}, DEFAULT_MARGIN_KM)
    sweep = []
    for km in run.config.studies.radii_km:
        try:
            moved = perturb(true, km, area, run.config.seed)
        except UnreachableError as error:
            log.warning(f"  {km:g} km is unreachable: {error}")
            sweep.append({"km": km, "unreachable": str(error)})
            continue
        places = dict(zip(ids, moved, strict=True))
        texts = _texts(run, f"perturbed_{km:g}km", recognizer, places, utterances)
        kaldi.write_table(run.study("perturbation") / f"text.{km:g}", texts)
        kaldi.write_table(run.study("perturbation") / f"coords.{km:g}", places)
        sweep.append({"km": km, "mean_km": float(distances_km(true, moved).mean())})
    _write(run, "perturbation", {"sweep": sweep, "boundary": run.boundary and run.boundary.name})


@torch.inference_mode()
def atlas(run: Experiment) -> None:
    bundle = assemble(run, [run.part("gloria")])
    assert bundle.adapters
    folders = (run.data / "train", run.evaluated)
    regions = {u.known_place: u.region for folder in folders for u in kaldi.read_directory(folder)}
    gates = torch.cat([g for g in Recognizer(bundle).gates(list(regions)) if g is not None], dim=1)
    rank = bundle.adapters.settings.rank
    channels = [f"{path} #{n + 1}" for path, _ in bundle.adapters.factors() for n in range(rank)]
    studies, seed = run.config.studies, run.config.seed
    Atlas.fit(regions, channels, gates.cpu().numpy(), studies.components, seed).save(run.atlas_file)


class WithoutComponent(Recognizer):
    def __init__(self, bundle: Once[Bundle], atlas: Atlas, component: int) -> None:
        super().__init__(bundle())
        self._weights = atlas.weights_of(component)
        self._pattern = torch.tensor(atlas.components[component]).to(bundle().backbone.device)

    def gates(self, places: Sequence[Place] | None) -> Gates:
        assert places
        layers = [gate for gate in super().gates(places) if gate is not None]
        weights = self._pattern.new_tensor([self._weights[place] for place in places])
        remaining = (torch.cat(layers, dim=1) - weights[:, None] * self._pattern).clamp(min=0)
        return list(remaining.chunk(len(layers), dim=1))


def words(run: Experiment) -> None:
    """Decode where each component is strongest, with its share taken out of the gates."""
    bundle, fitted = _model(run, "gloria"), Atlas.load(run.atlas_file)
    utterances = kaldi.read_directory(run.evaluated)
    places, results = {u.id: u.known_place for u in utterances}, []
    for component in range(len(fitted.components)):
        weights = fitted.weights_of(component)
        strong = [u for u in utterances if weights[u.known_place] >= LEAST_WEIGHT]
        strong.sort(key=lambda utterance: -weights[utterance.known_place])
        chosen = strong[: run.config.studies.word_utterances]
        recognizer = Once[Recognizer](partial(WithoutComponent, bundle, fitted, component))
        results.append(_texts(run, f"without_{component + 1}", recognizer, places, chosen))
    _write(run, "words", {"texts": results})
