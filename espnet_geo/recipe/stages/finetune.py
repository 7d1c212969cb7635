"""Stage 5: the whole backbone, fine-tuned on the corpus; and the control that goes on so."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from espnet_geo.recipe.adapting import corpus_features
from espnet_geo.recipe.compared import compared
from espnet_geo.recipe.config import Section
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.planning import training_step
from espnet_geo.recipe.rates import compared_steps
from espnet_geo.recipe.stages.features import tokens_in
from espnet_geo.workflow import Job, Step

log = logging.getLogger(__name__)


def plan(run: Experiment) -> Iterator[Step]:
    options = run.config.trainer_options(run.config.finetuning)
    features = corpus_features(run)
    work = partial(_finetune, run, options, features)
    yield training_step(run, "finetuned", work, options, run.model_files("backbone"), features)
    if "finetuned" in compared(run):
        yield from compared_steps(run, "finetuned")


def _finetune(run: Experiment, options: Section, features: Sequence[Path], job: Job) -> None:
    from torch import nn

    from espnet_geo.backbones.loading import load_backbone
    from espnet_geo.recipe.training import count_trainable, train

    backbone = load_backbone(start := run.exp / "backbone")
    folder = run.exp / "finetuned"
    if run.config.finetunes:
        train(job, backbone, backbone.model, options | {"backbone": str(start)}, features, folder)
    else:
        log.info("  max_epoch is 0, so the backbone stays as it is")
        count_trainable(job, nn.Module(), backbone, folder)
    if job.group.is_main_process:
        backbone.allow_tokens(tokens_in(features[0]))
        backbone.save(folder)
