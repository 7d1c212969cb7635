"""Stage 9: which system and search do best on dev, and every system's hypotheses on test."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any

from espnet_geo.errors import Problems
from espnet_geo.files import write_json
from espnet_geo.formats import kaldi
from espnet_geo.formats.utterance import Utterance
from espnet_geo.geo.places import centre
from espnet_geo.grouping import group_by, leading
from espnet_geo.memory import release_memory
from espnet_geo.recipe.config import Section
from espnet_geo.recipe.experiment import Experiment, Pretrained
from espnet_geo.recipe.planning import speech_files, tables_in
from espnet_geo.recipe.systems import (
    SYSTEMS,
    System,
    choice_file,
    files_of,
    parts_of,
    search_of,
    shippable,
    systems_of,
)
from espnet_geo.scoring.word_errors import References, WordErrors
from espnet_geo.workflow.job import Job
from espnet_geo.workflow.records import Step
from espnet_geo.workflow.shards import Once, map_shards

if TYPE_CHECKING:
    from espnet_geo.bundle import Bundle
    from espnet_geo.decoding.locator import Location
    from espnet_geo.decoding.recognizer import Transcript

MOST_DEV_SECONDS = 3600

log = logging.getLogger(__name__)


def plan(run: Experiment) -> Iterator[Step]:
    yield Step(
        "choose",
        partial(_choose, run),
        settings=run.config.decoding | {"ship": run.config.ship, "systems": list(shippable(run))},
        inputs=[*files_of(run, *shippable(run).values()), *tables_in(run.data / "dev")],
        bulk_inputs=speech_files(run.data / "dev"),
        folders=[choice_file(run).parent],
    )
    speech = tables_in(run.evaluated, names=kaldi.SPEECH_TABLES)
    for name, system in systems_of(run).items():
        inputs = [*files_of(run, system), *speech]
        if system.places:
            told_from = run.data / "train" if system.places == "centre" else run.evaluated
            inputs.append(told_from / "utt2coords")
        yield Step(
            f"decode_{name}",
            partial(_decode_test, run, name),
            settings=search_of(run) | {"seed": run.config.seed},
            inputs=inputs,
            bulk_inputs=speech_files(run.evaluated),
            folders=[run.exp / "decode" / name],
        )
    for model in run.baselines:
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


def searches(run: Experiment, is_hybrid: bool) -> Iterator[Section]:
    """An attention decoder that has not learnt prunes the right words, and CTC alone does not."""
    yield {}
    if is_hybrid and not run.config.decoding.keys() & {"ctc_weight", "greedy"}:
        yield {"ctc_weight": 1.0}
        if run.config.decoding.get("nbest", 1) == 1:
            yield {"greedy": True}


def _choose(run: Experiment, job: Job) -> None:
    """Of equals the first is taken, which is the simpler."""
    choice_file(run).unlink(missing_ok=True)  # or a resumed choice would start from its own
    utterances, trials = dev_sample(run), []
    for name in shippable(run):
        trials += _trials(run, job, name, utterances)
        release_memory()
    allowed = [trial for trial in trials if run.config.ship in ("best", trial["system"])]
    best = min(allowed, key=lambda trial: trial["wer"])
    words = sum(len(utterance.text.split()) for utterance in utterances)
    write_json(choice_file(run), {"chosen": best, "words": words, "trials": trials})


def _trials(run: Experiment, job: Job, name: str, utterances: list[Utterance]) -> list[Section]:
    """One system's WER with each search."""
    from espnet_geo.recipe.decoding import lazy_bundle

    system, dev, trials = shippable(run)[name], run.data / "dev", []
    references = References(dev / "text")
    bundle = lazy_bundle(run, parts_of(run, system), system.backbone)
    for number, search in enumerate(searches(run, bundle().backbone.is_hybrid)):
        label = f"dev_{name}_{number}"
        decoded = _decode(run, job, label, system, bundle, dev, utterances, **search)
        hyps = references.normalised({key: result.text for key, result in decoded.items()})
        counts = (WordErrors.between(references.texts[key], hyp) for key, hyp in hyps.items())
        wer = WordErrors.pooled(counts).wer or 0.0
        trials.append({"system": name, "search": search, "wer": wer})
        title = f"{system.title} with {search}" if search else system.title
        log.info(f"  {title}: {wer:.1f}% WER on dev")
    return trials


def shuffle_places[P](places: Mapping[str, P], seed: int) -> dict[str, P]:
    """Give every place another one, in a random cycle."""
    cycle = sorted(set(places.values()))  # type: ignore[type-var]
    Random(seed).shuffle(cycle)
    other = dict(zip(cycle, cycle[1:] + cycle[:1], strict=True))
    return {key: other[place] for key, place in places.items()}


def _given_locations(
    run: Experiment, system: System, bundle: "Bundle", ids: Sequence[str]
) -> "dict[str, Location] | None":
    from espnet_geo.decoding.directory import given_locations
    from espnet_geo.decoding.locator import Location

    if system.places == "centre":
        return dict.fromkeys(ids, Location(centre(kaldi.places_in(run.data / "train"))))
    true = given_locations(bundle, run.evaluated / "utt2coords", ids)
    return shuffle_places(true, run.config.seed) if true and system.places == "shuffled" else true


def _decode(
    run: Experiment,
    job: Job,
    name: str,
    system: System,
    bundle: "Once[Bundle]",
    folder: Path,
    utterances: Sequence[Utterance],
    **search: Any,
) -> "dict[str, Transcript]":
    """Decode utterances of the data directory `folder`, in shards called `name`."""
    from espnet_geo.decoding.directory import groups_for, pooled_locations
    from espnet_geo.recipe.decoding import decode_in_shards, lazy_recognizer

    recognizer, locations = lazy_recognizer(job, bundle, system.head, **search), None
    if system.places:
        locations = _given_locations(run, system, bundle(), [u.id for u in utterances])
    elif system.pooled:
        groups = groups_for("speaker", folder, utterances)

        def locate(_: int, shard: Sequence[list[Utterance]]) -> "Iterable[dict[str, Location]]":
            return (pooled_locations(recognizer(), speaker, groups) for speaker in shard)

        speakers = list(group_by(utterances, lambda utterance: groups[utterance.id]).values())
        found = map_shards(job, f"locate_{name}", locate, speakers)
        locations = {key: location for own in found for key, location in own.items()}
    return decode_in_shards(job, name, recognizer, utterances, locations)


def _decode_test(run: Experiment, name: str, job: Job) -> None:
    from espnet_geo.decoding.directory import write_results
    from espnet_geo.recipe.decoding import lazy_bundle

    system, problems = SYSTEMS[name], Problems()
    utterances = kaldi.read_speech(run.evaluated, problems)
    problems.raise_if_any()
    bundle = lazy_bundle(run, parts_of(run, system), system.backbone)
    transcripts = _decode(run, job, job.step, system, bundle, run.evaluated, utterances)
    write_results(run.exp / "decode" / name, transcripts, bundle(), two_pass=bool(system.head))


def _decode_baseline(run: Experiment, model: Pretrained, name: str, job: Job) -> None:
    """A model as it was published, with its own search settings."""
    from espnet_geo.backbones.loading import load_backbone
    from espnet_geo.bundle import Bundle
    from espnet_geo.decoding.directory import write_results
    from espnet_geo.recipe.decoding import decode_in_shards, lazy_recognizer

    folder, choices = model.folder, run.choices_for(model)
    bundle = Once(lambda: Bundle.load(folder, load_backbone(folder, choices)))
    utterances = kaldi.read_directory(run.evaluated)
    transcripts = decode_in_shards(job, job.step, lazy_recognizer(job, bundle), utterances)
    write_results(run.exp / "decode" / name, transcripts, bundle(), two_pass=False)
