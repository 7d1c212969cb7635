"""Stage 7: GLoRIA and how far its gates vary; GLoRIA at one place; the joint system."""

from collections.abc import Iterator
from functools import partial

from espnet_geo.files import write_json
from espnet_geo.recipe.compared import compared
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.planning import study_file
from espnet_geo.recipe.rates import compared_steps
from espnet_geo.workflow import Job, Step


def plan(run: Experiment) -> Iterator[Step]:
    for name in ("gloria", "gloria_constant", "joint"):
        if name in compared(run):
            yield from compared_steps(run, name)
    inputs = [run.part("gloria"), run.data / "train" / "utt2coords"]
    folder = study_file(run, "gate_spread").parent
    yield Step("gate_spread", partial(_measure_gates, run), {}, inputs, [folder])


def _measure_gates(run: Experiment, _: Job) -> None:
    from espnet_geo.bundle import Bundle
    from espnet_geo.nn.gate_spread import gate_spread
    from espnet_geo.recipe.training import training_regions

    bundle = Bundle.load(run.exp / "finetuned").add(run.part("gloria"))
    assert bundle.adapters
    spread = gate_spread(bundle.adapters, bundle.coords(list(training_regions(run))))
    write_json(study_file(run, "gate_spread"), spread | {"rank": bundle.adapters.settings.rank})
