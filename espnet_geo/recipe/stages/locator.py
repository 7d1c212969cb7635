"""The end of stage 8: the ridge head, and which head may report places."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING

from espnet_geo.corpus.choose_split import LEAST_HELD_OUT
from espnet_geo.corpus.split import inseparable_groups
from espnet_geo.errors import InputError
from espnet_geo.files import read_json, write_json
from espnet_geo.formats import kaldi
from espnet_geo.formats.utterance import Utterance
from espnet_geo.geo.bounds import Bounds
from espnet_geo.geo.places import from_unit_vectors
from espnet_geo.grouping import group_by
from espnet_geo.nn.heads import HEADS, NEURAL_HEADS, POOL_SECONDS, RIDGE, HeadChoice
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.planning import cache_folder, speech_files, tables_in
from espnet_geo.recipe.stages.features import bounds_file
from espnet_geo.scoring.places import HeldOut, best_centre
from espnet_geo.sources import code_digest
from espnet_geo.workflow import Job, Once, Step, map_shards

if TYPE_CHECKING:
    from espnet_geo.bundle import Bundle
    from espnet_geo.training.ridge import HeardSpeaker

MOST_SPEAKERS, SHARD_SPEAKERS = 2000, 100
PLACE_TABLES = (*kaldi.SPEECH_TABLES, "utt2spk", "utt2coords", "utt2place")
TOO_FEW = f"it takes {LEAST_HELD_OUT} places besides the test set's to check a head"

log = logging.getLogger(__name__)


def choice_file(run: Experiment) -> Path:
    return run.exp / "head_choice" / "choice.json"


def _held_out_file(run: Experiment) -> Path:
    return run.exp / RIDGE / "held_out.json"


def ridge_code() -> str:
    return code_digest("espnet_geo.nn.heads.ridge", ("espnet_geo.nn.heads.",))


def trained_heads(run: Experiment) -> list[str]:
    return [head for head in HEADS if (run.can_locate if head == RIDGE else run.has_places)]


def encoder_files(run: Experiment) -> list[Path]:
    """Those of the model that the heads sit on."""
    if run.has_text or not run.backbone:
        return run.model_files("finetuned")
    return [*run.backbone.files, *run.backbone.bundle_files]


def load_encoder(run: Experiment) -> "Bundle":
    from espnet_geo.bundle import Bundle

    if run.has_text or not run.backbone:
        return Bundle.load(run.exp / "finetuned")
    return Bundle.load(run.backbone.folder, choices=run.choices_for(run.backbone))


def add_heads(run: Experiment, bundle: "Bundle") -> "Bundle":
    """With this run's heads and its verdict on them. Any others only steer the adapters."""
    choice = HeadChoice(**read_json(choice_file(run))["choice"])
    if not bundle.needs_place:
        bundle.heads.clear()
    if not bundle.heads and run.has_text:
        bundle.set_head_backbone(load_encoder(run).backbone)
    others = bundle.heads.keys() - set(trained_heads(run))
    failed = sorted({*choice.failed, *others})
    bundle.head_choice = HeadChoice(choice.best, failed, choice.uncalibrated, choice.reason)
    for head in trained_heads(run):
        bundle.add(run.part(head))
    return bundle


def plan(run: Experiment) -> Iterator[Step]:
    inputs = [*map(run.part, trained_heads(run))]
    if run.can_locate:
        folders = [run.data / "train", run.data / "dev", *run.untranscribed]
        yield Step(
            RIDGE,
            partial(_fit, run, folders),
            settings={"seed": run.config.data_seed},
            inputs=[*encoder_files(run), *tables_in(*folders, names=PLACE_TABLES)],
            bulk_inputs=speech_files(*folders),
            folders=[run.exp / RIDGE],
            code=ridge_code(),
        )
        inputs.append(_held_out_file(run))
    if run.has_places:
        caches = {cache_folder(run, kind.is_early) for kind in NEURAL_HEADS.values()}
        inputs += [bounds_file(run), *(cache / "dev.json" for cache in sorted(caches))]
        inputs.append(run.data / "train" / "utt2coords")
    yield Step("choose_head", partial(_choose, run), {}, inputs, [choice_file(run).parent])


def _fit(run: Experiment, folders: Sequence[Path], job: Job) -> None:
    from espnet_geo.bundle import save_part
    from espnet_geo.training import ridge

    backbone = Once(lambda: load_encoder(run).head_backbone)
    on_device = Once(lambda: backbone().to(job.device))
    placed = [u for folder in folders for u in kaldi.read_directory(folder) if u.place]
    speakers = [
        (number, own)
        for number, group in enumerate(inseparable_groups(placed))
        for own in group_by(group, lambda u: (u.speaker, u.place)).values()
    ]
    speakers = Random(run.config.data_seed).sample(speakers, min(len(speakers), MOST_SPEAKERS))

    def hear(
        _: int, shard: Sequence[tuple[int, list[Utterance]]]
    ) -> Iterator["HeardSpeaker | None"]:
        for group, own in shard:
            stats = ridge.hear_speaker(on_device(), own)
            yield ridge.HeardSpeaker(own[0].known_place, group, stats) if stats else None

    heard = list(filter(None, map_shards(job, "hearing", hear, speakers, most=SHARD_SPEAKERS)))
    if len({speaker.group for speaker in heard}) < LEAST_HELD_OUT:
        raise InputError(f"too much of the speech is silent or too short: {TOO_FEW}")
    head, points = ridge.fit_ridge(heard, ridge.candidate_blocks(backbone()))
    save_part(run.part(RIDGE), HEADS[RIDGE].part, head, backbone().fingerprint, None)
    true, predicted = [speaker.place for speaker in heard], from_unit_vectors(points.numpy())
    write_json(_held_out_file(run), asdict(HeldOut.of(true, predicted, best_centre(set(true)))))
    log.info(f"  it reads blocks {', '.join(map(str, head.settings.blocks))}")


def _on_dev(run: Experiment) -> Iterator[tuple[str, HeldOut]]:
    """Each neural head, on the first minute of each speaker."""
    import torch

    from espnet_geo.training.encoder_cache import EncoderCache

    bundle, bounds = load_encoder(run), Bounds(**read_json(bounds_file(run)))
    middle = best_centre(kaldi.places_in(run.data / "train"))
    for name, kind in NEURAL_HEADS.items():
        head, predicted = bundle.add(run.part(name)).heads[name], []
        cache = EncoderCache(cache_folder(run, kind.is_early) / "dev.json")
        for speaker in cache.speakers:
            frames = cache.frames_of(speaker)[: round(POOL_SECONDS * cache.frames_per_second)]
            stats = head.pool(torch.tensor(frames[None]).float(), torch.tensor([len(frames)]))
            predicted += head.places(stats, bounds)
        yield name, HeldOut.of([speaker.place for speaker in cache.speakers], predicted, middle)


def choose_head(errors: dict[str, HeldOut]) -> HeadChoice:
    """The ridge head's errors are cross-validated, and the others' from dev."""
    if RIDGE not in errors:
        return HeadChoice(None, list(errors), reason=f"There are too few places: {TOO_FEW}.")
    ridge, neural = errors[RIDGE], {name: own for name, own in errors.items() if name != RIDGE}
    failed = [name for name, own in neural.items() if not own.beats_centre]
    uncalibrated = [name for name, own in neural.items() if len(own.km) < LEAST_HELD_OUT]
    best = RIDGE if ridge.surely_beats_centre else None
    # Of the neural heads, only this one gives a radius.
    if (rival := neural.get("distribution")) and "distribution" not in uncalibrated:
        is_better = rival.mean_km_at(ridge.places) < ridge.mean_km_at(rival.places)
        if rival.surely_beats_centre and (is_better or not best):
            best = "distribution"
    failed += [] if ridge.surely_beats_centre else [RIDGE]
    if not best:
        reason = f"No head surely beats the centre: the ridge head {ridge}."
        return HeadChoice(None, list(errors), uncalibrated, reason)
    reason = f"The {HEADS[best].title.lower()} places speakers. It {errors[best]}."
    reason += "".join(f" The head `{name}` {errors[name]}, so it reports none." for name in failed)
    return HeadChoice(best, failed, uncalibrated, reason)


def _choose(run: Experiment, _: Job) -> None:
    errors = dict(_on_dev(run)) if run.has_places else {}
    if run.can_locate:
        errors[RIDGE] = HeldOut(**read_json(_held_out_file(run)))
    choice = choose_head(errors)
    held_out = {name: asdict(own) for name, own in errors.items()}
    write_json(choice_file(run), {"choice": asdict(choice), "held_out": held_out})
    if choice.best:
        log.info(f"  {choice.reason}")
    else:
        log.warning(f"  The model will report no places. {choice.reason}")
