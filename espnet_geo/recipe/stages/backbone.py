"""Stage 4: the backbone, which is given, or trained here on standard speech."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from espnet_geo.files import copy_file, read_json, read_text, write_json, write_text
from espnet_geo.recipe.config import Section
from espnet_geo.recipe.experiment import NOTE, STANDARD_SETS, Experiment, Pretrained
from espnet_geo.recipe.planning import training_step
from espnet_geo.recipe.stages.features import first_backbone, fitted_choices, untrained_config
from espnet_geo.workflow import Job, Step


def plan(run: Experiment) -> Iterator[Step]:
    folder = run.exp / "backbone"
    if given := run.backbone:
        inputs = [*given.files, *given.bundle_files, fitted_choices(run)]
        work = partial(_adopt, run, given)
        yield Step("backbone", work, run.choices_for(given), inputs, [folder], trains=True)
    else:
        options = run.config.trainer_options(run.config.backbone_training)
        start = [untrained_config(run), run.data / "standard" / NOTE]
        features = [run.features / name for name in STANDARD_SETS]
        work = partial(_train, run, options, features)
        step = training_step(run, "backbone", work, options, start, features)
        yield replace(step, outputs=[*step.outputs, folder / NOTE])


def _adopt(run: Experiment, given: Pretrained, _: Job) -> None:
    from espnet_geo.bundle import Bundle
    from espnet_geo.bundle_files import DIGESTS, INDEX

    folder, choices = run.exp / "backbone", run.choices_for(given) | read_json(fitted_choices(run))
    backbone = first_backbone(run)
    Bundle.load(given.folder, backbone)  # refuses a mixed or edited one
    backbone.save(folder)
    for path in given.bundle_files:
        copy_file(path, folder / path.name)
    note = given.name + "".join(f", {name} {choice}" for name, choice in choices.items())
    if (folder / INDEX).exists():
        index = read_json(folder / INDEX)
        index.pop(DIGESTS, None)  # the backbone's files are written anew here
        write_json(folder / INDEX, index)
        note = f"a bundle ({index.get('note') or note})"
    write_text(folder / NOTE, note)


def _train(run: Experiment, options: Section, features: Sequence[Path], job: Job) -> None:
    from espnet_geo.recipe.training import train

    backbone, start = first_backbone(run), {"backbone": str(untrained_config(run))}
    train(job, backbone, backbone.model, options | start, features, run.exp / job.step)
    if job.group.is_main_process:
        backbone.save(run.exp / "backbone")
        speech = read_text(run.data / "standard" / NOTE)
        write_text(run.exp / "backbone" / NOTE, f"trained in this run on {speech}")
