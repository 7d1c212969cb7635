"""Stage 6: LoRA. Every other adapter is trained by the same step."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from espnet_geo.files import read_json
from espnet_geo.geo.bounds import Bounds
from espnet_geo.recipe.config import Candidate, Section
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.planning import tables_in, training_step
from espnet_geo.recipe.stages.features import bounds_file
from espnet_geo.workflow import Job, Step
from espnet_geo.workflow.code import code_digest

# Beside a rule's own file, what it imports of these counts as its code.
_RULE_CODE = ("espnet_geo.nn.rules.", "espnet_geo.nn.place_gate", "espnet_geo.nn.low_rank")


def plan(run: Experiment) -> Iterator[Step]:
    yield adapter_step(run, "lora", run.config.adapter_options(Candidate("lora")), False)


def adapter_step(
    run: Experiment, name: str, options: Section, needs_place: bool, features: Sequence[Path] = ()
) -> Step:
    """`features` start with the folders to train and to validate on; by default the corpus's."""
    features = features or [run.features / "train", run.features / "dev"]
    start = [*run.model_files("finetuned"), *run.start_files]
    if run.has_places and (needs_place or run.continues_adapters):
        start += [bounds_file(run), *(f / "coords" for f in features if f.parent == run.features)]
        if options["low_rank"]["rule"] != "gloria":  # others may go by the region
            start += tables_in(run.data / "train", names=["utt2region"])
    step = training_step(
        run, name, partial(_train, run, options, features), options, start, features
    )
    rule = f"espnet_geo.nn.rules.{options['low_rank']['rule']}"
    return replace(step, code=code_digest(rule, _RULE_CODE))


def _train(run: Experiment, options: Section, features: Sequence[Path], job: Job) -> None:
    from espnet_geo.backbones.loading import load_backbone
    from espnet_geo.bundle import save_part
    from espnet_geo.nn.weights import write_weights
    from espnet_geo.recipe.training import train, untrained_adapters

    backbone = load_backbone(start := run.exp / "finetuned")
    adapters = untrained_adapters(run, backbone, options)
    options = options | {"backbone": str(start), "low_rank": asdict(adapters.settings)}
    if run.continues_adapters:
        write_weights(first := run.exp / job.step / "first.safetensors", adapters.state_dict())
        options["first_adapters"] = str(first)
    train(run, job, backbone, adapters, options, features)
    if job.group.is_main_process:
        bounds = Bounds(**read_json(bounds_file(run))) if adapters.needs_place else None
        save_part(run.part(job.step), "adapters", adapters, backbone.fingerprint, bounds)
