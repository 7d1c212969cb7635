"""The step that goes on from stage 5's model: with adapters, all its weights, or both."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from espnet_geo.files import read_json
from espnet_geo.geo.bounds import Bounds
from espnet_geo.nn.rules import rule_digest
from espnet_geo.recipe.compared import joint_backbone
from espnet_geo.recipe.config import Section
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.planning import tables_in, training_step
from espnet_geo.recipe.stages.features import bounds_file
from espnet_geo.workflow import Job, Step


def corpus_features(run: Experiment) -> list[Path]:
    return [run.features / "train", run.features / "dev"]


def adapting_step(
    run: Experiment, name: str, options: Section, needs_place: bool, features: Sequence[Path] = ()
) -> Step:
    """`features` start with the folders to train and to validate on; by default the corpus's."""
    features, rule = features or corpus_features(run), options.get("low_rank", {}).get("rule")
    start = [*run.model_files("finetuned"), *run.start_files]
    if run.has_places and (needs_place or run.continues_adapters):
        start += [bounds_file(run), *(f / "coords" for f in features if f.parent == run.features)]
        if rule != "gloria":  # others may go by the region
            start += tables_in(run.data / "train", names=["utt2region"])
    work = partial(_train, run, options, features)
    step = training_step(run, name, work, options, start, features)
    backbone = run.model_files(joint_backbone(name)) if options.get("backbone_lr") else []
    return replace(step, outputs=[*step.outputs, *backbone], code=rule and rule_digest(rule))


def _train(run: Experiment, options: Section, features: Sequence[Path], job: Job) -> None:
    from espnet_geo.bundle import save_part
    from espnet_geo.nn.weights import fingerprint
    from espnet_geo.recipe.training import adapt

    backbone, adapters = adapt(run, job, options, features, run.exp / job.step)
    is_joint = bool(options.get("backbone_lr"))
    if not job.group.is_main_process:
        return
    if is_joint or not adapters:
        backbone.save(run.exp / (joint_backbone(job.step) if is_joint else job.step))
    if adapters:
        bounds = Bounds(**read_json(bounds_file(run))) if adapters.needs_place else None
        trained = fingerprint(backbone.model.state_dict())
        save_part(run.part(job.step), "adapters", adapters, trained, bounds)
