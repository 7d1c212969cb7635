"""What the stages that decode share. It needs torch, so steps import it when they run."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from espnet_geo.backbones.loading import load_backbone
from espnet_geo.bundle import Bundle
from espnet_geo.decoding import directory
from espnet_geo.decoding.locator import Location
from espnet_geo.decoding.recognizer import Recognizer, Transcript
from espnet_geo.formats import kaldi
from espnet_geo.formats.utterance import Utterance
from espnet_geo.geo.places import Place
from espnet_geo.grouping import group_by
from espnet_geo.language_models.ngram import Ngram
from espnet_geo.nn.adapters import Adapters
from espnet_geo.nn.warm_start import start_from
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.systems import System, chosen_search, parts_of
from espnet_geo.workflow import Job, Once, map_shards


def _at_mean_gates(run: Experiment, bundle: Bundle) -> Adapters:
    """LoRA with the mean update over the training places, for speech that gets no place."""
    assert bundle.adapters
    plain = bundle.backbone.new_adapters(replace(bundle.adapters.settings, rule="lora", options={}))
    places = sorted(set(kaldi.places_in(run.data / "train")))
    start_from(bundle.adapters, bundle.bounds, plain, places)
    return plain


def assemble(run: Experiment, parts: Iterable[Path], system: System | None = None) -> Bundle:
    """A system's backbone with these parts and its search; by default stage 5's backbone."""
    bundle = Bundle.load(run.exp / (system.backbone if system else "finetuned"))
    bundle.search = run.config.search_for(bundle.backbone.is_hybrid) | chosen_search(run, system)
    bundle.language_models.clear()  # those of an earlier bundle
    for path in run.ngram_files:
        bundle.language_models["ngram"] = Ngram(bundle.backbone, path)
        bundle.search.setdefault("ngram_weight", 0.0)
    if system and system.head and system.backbone != "finetuned":
        bundle.set_head_backbone(load_backbone(run.exp / "finetuned"))
    for path in parts:
        bundle.add(path)
    if system and system.adapters == "joint":
        bundle.plain_adapters = _at_mean_gates(run, bundle)
    return bundle


class Decoder:
    """Decodes in a job's shards. Only they move the model to the device, as Slurm requires."""

    def __init__(
        self, job: Job, load: Callable[[], Bundle], head: str | None = None, **search: Any
    ) -> None:
        self._job = job
        self.bundle = bundle = Once(load)
        self.recognizer = Once(lambda: Recognizer(bundle().to(job.device), head, **search))

    @classmethod
    def of(cls, run: Experiment, job: Job, system: System) -> Self:
        parts = parts_of(run, system)
        return cls(job, partial(assemble, run, parts, system), system.head)

    def decode(
        self, name: str, utterances: Sequence[Utterance], places: Mapping[str, Place] | None = None
    ) -> dict[str, Transcript]:
        """At the given `places`, or else in two passes. `name` is that of the shards."""
        locations = None if places is None else {key: Location(at) for key, at in places.items()}
        return self._decode(name, utterances, locations)

    def decode_by_speaker(
        self, name: str, utterances: Sequence[Utterance], folder: Path
    ) -> dict[str, Transcript]:
        """With one place for each speaker of the data directory `folder`."""
        groups = directory.groups_for("speaker", folder, utterances)

        def locate(_: int, shard: Sequence[list[Utterance]]) -> Iterable[dict[str, Location]]:
            return (directory.pooled_locations(self.recognizer(), own, groups) for own in shard)

        speakers = list(group_by(utterances, lambda utterance: groups[utterance.id]).values())
        found = map_shards(self._job, f"locate_{name}", locate, speakers)
        return self._decode(name, utterances, {k: at for own in found for k, at in own.items()})

    def _decode(
        self, name: str, utterances: Sequence[Utterance], locations: Mapping[str, Location] | None
    ) -> dict[str, Transcript]:
        def work(_: int, shard: Sequence[Utterance]) -> Iterable[tuple[str, Transcript]]:
            speech = directory.speech_of(shard, self.bundle())
            return directory.decode_speech(self.recognizer(), speech, locations)

        return dict(map_shards(self._job, name, work, utterances))

    def write(
        self, folder: Path, decoded: Mapping[str, Transcript], two_pass: bool = False
    ) -> None:
        directory.write_results(folder, decoded, self.bundle(), two_pass)
