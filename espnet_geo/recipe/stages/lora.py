"""Stage 6: LoRA."""

from collections.abc import Iterator

from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.rates import compared_steps
from espnet_geo.workflow import Step


def plan(run: Experiment) -> Iterator[Step]:
    return compared_steps(run, "lora")
