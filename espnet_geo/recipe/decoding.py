"""What the stages that decode share. It needs torch, so steps import it when they run."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from espnet_geo.bundle import Bundle
from espnet_geo.decoding import directory
from espnet_geo.decoding.locator import Location
from espnet_geo.decoding.recognizer import Recognizer, Transcript
from espnet_geo.formats.utterance import Utterance
from espnet_geo.geo.places import Place
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.systems import chosen_search
from espnet_geo.workflow.job import Job
from espnet_geo.workflow.shards import Once, map_shards


def assemble(run: Experiment, parts: Iterable[Path], backbone: str = "finetuned") -> Bundle:
    """A stage's backbone with these parts, and the search that was chosen on dev."""
    bundle = Bundle.load(run.exp / backbone)
    bundle.search = run.config.search_for(bundle.backbone.is_hybrid) | chosen_search(run)
    for path in parts:
        bundle.add(path)
    return bundle


def lazy_bundle(
    run: Experiment, parts: Sequence[Path], backbone: str = "finetuned"
) -> Once[Bundle]:
    """It stays on the CPU, as under Slurm only the shards have a GPU."""
    return Once(partial(assemble, run, parts, backbone))


def lazy_recognizer(
    job: Job, bundle: Once[Bundle], head: str | None = None, **search: Any
) -> Once[Recognizer]:
    return Once(lambda: Recognizer(bundle().to(job.device), head, **search))


def decode_in_shards(
    job: Job,
    name: str,
    recognizer: Once[Recognizer],
    utterances: Sequence[Utterance],
    locations: Mapping[str, Location] | None = None,
) -> dict[str, Transcript]:
    def work(_: int, shard: Sequence[Utterance]) -> Iterable[tuple[str, Transcript]]:
        speech = directory.speech_of(shard, recognizer().bundle)
        return directory.decode_speech(recognizer(), speech, locations)

    return dict(map_shards(job, name, work, utterances))


def texts_at(
    job: Job,
    name: str,
    recognizer: Once[Recognizer],
    utterances: Sequence[Utterance],
    places: Mapping[str, Place],
) -> dict[str, str]:
    locations = {key: Location(place) for key, place in places.items()}
    transcripts = decode_in_shards(job, name, recognizer, utterances, locations)
    return {key: transcript.text for key, transcript in transcripts.items()}
