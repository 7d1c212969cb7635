"""Stage 9: which system and search do best on dev, and every system's hypotheses on test."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from random import Random
from typing import TYPE_CHECKING

from espnet_geo.errors import Problems
from espnet_geo.files import write_json
from espnet_geo.formats import kaldi
from espnet_geo.formats.utterance import Utterance
from espnet_geo.geo.bounds import Bounds
from espnet_geo.geo.places import Place, centre
from espnet_geo.grouping import leading
from espnet_geo.memory import releasing_memory
from espnet_geo.nn.heads import RIDGE
from espnet_geo.recipe import systems
from espnet_geo.recipe.config import Section
from espnet_geo.recipe.experiment import Experiment, Pretrained
from espnet_geo.recipe.planning import speech_files, tables_in
from espnet_geo.recipe.stages import ngram
from espnet_geo.scoring.word_errors import References
from espnet_geo.workflow import Job, Step

if TYPE_CHECKING:
    from espnet_geo.decoding.recognizer import Transcript

MOST_DEV_SECONDS = 3600

log = logging.getLogger(__name__)


def plan(run: Experiment) -> Iterator[Step]:
    yield from ngram.plan(run)
    candidates, dev = systems.tried_on_dev(run), run.data / "dev"
    choices = {"ship": run.config.ship, "systems": list(candidates)}
    if run.ngram_files:
        choices["ngram_weights"] = [*map(str, run.config.ngram.weights)]
    yield Step(
        "choose",
        partial(_choose, run),
        settings=run.config.decoding | choices,
        inputs=[*systems.files_of(run, *candidates.values()), *tables_in(dev)],
        bulk_inputs=speech_files(dev),
        folders=[systems.choice_file(run).parent],
    )
    speech = tables_in(run.evaluated, names=kaldi.SPEECH_TABLES)
    for name, system in systems.systems_of(run).items():
        inputs = [*systems.files_of(run, system), *speech]
        if system.head == RIDGE:  # speech that it finds unfamiliar gets the mean gates
            inputs.append(run.data / "train" / "utt2coords")
        if system.places:
            told_from = (
                run.evaluated if system.places in ("true", "shuffled") else run.data / "train"
            )
            inputs.append(told_from / "utt2coords")
        yield Step(
            f"decode_{name}",
            partial(_decode_test, run, name),
            settings=systems.search_of(run, system) | {"seed": run.config.seed},
            inputs=inputs,
            bulk_inputs=speech_files(run.evaluated),
            folders=[run.exp / "decode" / name],
        )
    for model in () if run.is_repeat else run.baselines:
        name = re.sub(r"[^\w.+-]", "_", model.name) + "_zero-shot"
        yield Step(
            f"decode_{name}",
            partial(_decode_baseline, run, model, name),
            settings=run.choices_for(model),
            inputs=speech,
            bulk_inputs=chain(model.files, model.bundle_files, speech_files(run.evaluated)),
            folders=[run.exp / "decode" / name],
        )


def dev_sample(run: Experiment) -> list[Utterance]:
    utterances = kaldi.read_directory(run.data / "dev")
    shuffled = Random(run.config.data_seed).sample(utterances, len(utterances))
    sample = leading(shuffled, lambda utterance: utterance.seconds, MOST_DEV_SECONDS)
    return sorted(sample, key=lambda utterance: utterance.id)


def dev_rate(run: Experiment, decoded: Mapping[str, "Transcript"]) -> float:
    references = References(run.data / "dev" / "text")
    hyps = references.normalised({key: result.text for key, result in decoded.items()})
    return references.errors(hyps, references.telling_rate).wer or 0.0


def searches(run: Experiment, is_hybrid: bool) -> Iterator[Section]:
    """An attention decoder that has not learnt prunes the right words, and CTC alone does not."""
    yield {}
    if is_hybrid and not run.config.decoding.keys() & {"ctc_weight", "greedy"}:
        yield {"ctc_weight": 1.0}
        if run.config.decoding.get("nbest", 1) == 1:
            yield {"greedy": True}
    if run.ngram_files and "ngram_weight" not in run.config.decoding:
        yield from ({"ngram_weight": weight} for weight in run.config.ngram.weights)


def _choose(run: Experiment, job: Job) -> None:
    """Of equals the first is taken, which is the simpler."""
    systems.choice_file(run).unlink(missing_ok=True)  # or a resumed choice would start from its own
    utterances, trials = dev_sample(run), []
    for name in systems.tried_on_dev(run):
        with releasing_memory():
            trials += _trials(run, job, name, utterances)
    allowed = systems.shippable(run) if run.config.ship == "best" else [run.config.ship]
    best = min(
        (trial for trial in trials if trial["system"] in allowed), key=lambda trial: trial["wer"]
    )
    words = sum(len(utterance.text.split()) for utterance in utterances)
    rate = References(run.data / "dev" / "text").telling_rate
    choice = {"chosen": best, "words": words, "rate": rate, "trials": trials}
    write_json(systems.choice_file(run), choice)


def _trials(run: Experiment, job: Job, name: str, utterances: list[Utterance]) -> list[Section]:
    """One system's WER with each search."""
    from espnet_geo.recipe.decoding import Decoder

    system, dev, trials = systems.systems_of(run)[name], run.data / "dev", []
    rate, bundle = References(dev / "text").telling_rate, Decoder.of(run, job, system).bundle
    for number, search in enumerate(searches(run, bundle().backbone.is_hybrid)):
        decoder, label = Decoder(job, bundle, system.head, **search), f"dev_{name}_{number}"
        if system.pooled:
            decoded = decoder.decode_by_speaker(label, utterances, dev)
        else:
            places = _given_places(run, system, [utterance.id for utterance in utterances])
            decoded = decoder.decode(label, utterances, places)
        trials.append({"system": name, "search": search, "wer": (wer := dev_rate(run, decoded))})
        title = f"{system.title} with {search}" if search else system.title
        log.info(f"  {title}: {wer:.1f}% {rate} on dev")
    return trials


def shuffle_places(places: Mapping[str, Place], seed: int) -> dict[str, Place]:
    """Give every place another one, in a random cycle."""
    cycle = sorted(set(places.values()))
    Random(seed).shuffle(cycle)
    other = dict(zip(cycle, cycle[1:] + cycle[:1], strict=True))
    return {key: other[place] for key, place in places.items()}


def _given_places(
    run: Experiment, system: systems.System, ids: Sequence[str]
) -> dict[str, Place] | None:
    if not system.places:
        return None
    if system.places == "fixed":
        bounds = Bounds.around(kaldi.places_in(run.data / "train"))
        return dict.fromkeys(ids, Place(bounds.lat, bounds.lon))
    if system.places == "centre":
        return dict.fromkeys(ids, centre(kaldi.places_in(run.data / "train")))
    table = kaldi.Table(run.evaluated / "utt2coords")
    true = {key: kaldi.place_in(table, key) for key in ids}
    return shuffle_places(true, run.config.seed) if system.places == "shuffled" else true


def _decode_test(run: Experiment, name: str, job: Job) -> None:
    from espnet_geo.recipe.decoding import Decoder

    system, problems = systems.systems_of(run)[name], Problems()
    utterances = kaldi.read_speech(run.evaluated, problems)
    problems.raise_if_any()
    decoder = Decoder.of(run, job, system)
    if system.pooled:
        decoded = decoder.decode_by_speaker(job.step, utterances, run.evaluated)
    else:
        places = _given_places(run, system, [utterance.id for utterance in utterances])
        decoded = decoder.decode(job.step, utterances, places)
    decoder.write(run.exp / "decode" / name, decoded, two_pass=bool(system.head))


def _decode_baseline(run: Experiment, model: Pretrained, name: str, job: Job) -> None:
    """A model as it was published, with its own search settings."""
    from espnet_geo.backbones.loading import load_backbone
    from espnet_geo.bundle import Bundle
    from espnet_geo.recipe.decoding import Decoder

    folder, choices = model.folder, run.choices_for(model)
    decoder = Decoder(job, lambda: Bundle.load(folder, load_backbone(folder, choices)))
    decoded = decoder.decode(job.step, kaldi.read_directory(run.evaluated))
    decoder.write(run.exp / "decode" / name, decoded)
    systems.mark_outside(run, name)
