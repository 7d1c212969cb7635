"""The trainings that are compared: all start from stage 5's model, and have one budget."""

from pathlib import Path

from espnet_geo.errors import InputError
from espnet_geo.files import read_state
from espnet_geo.recipe.config import COMPARED, Candidate, Section, merged
from espnet_geo.recipe.experiment import Experiment

_RULES = {"lora": "lora", "gloria_constant": "gloria", "gloria": "gloria", "joint": "radial"}


def compared(run: Experiment) -> list[str]:
    if not run.has_controls:
        return ["lora", "gloria"] if run.has_places else ["lora"]
    return [name for name in COMPARED if run.may_finetune or name not in ("finetuned", "joint")]


def stage_of(name: str) -> str:
    """The folder of a compared training. `finetuned` itself is stage 5's, where they all start."""
    return "finetuned_control" if name == "finetuned" else name


def joint_backbone(stage: str) -> str:
    """Where a stage that trains both keeps the backbone, apart from the adapters."""
    return f"{stage}/backbone"


def is_searched(run: Experiment, name: str) -> bool:
    return run.has_controls and not (run.config.comparison.rates or {}).get(name)


def rate_file(run: Experiment, name: str) -> Path:
    """All seeds take the first one's rates."""
    return run.shared / "rates" / name / "rate.json"


def rate_in(options: Section) -> float:
    if "lr" not in options.get("optim_conf", {}):
        raise InputError("the controls need optim_conf.lr under finetuning and adapter_training")
    return float(options["optim_conf"]["lr"])


def at_rate(options: Section, rate: float) -> Section:
    return merged(options, {"optim_conf": {"lr": rate}})


def usual_options(run: Experiment, name: str) -> Section:
    """With the rate from which the search starts."""
    config = run.config
    if name == "finetuned":
        rate = rate_in(config.trainer_options(config.finetuning))
        options = at_rate(config.trainer_options(config.adapter_training), rate)
    else:
        options = config.adapter_options(Candidate(_RULES[name]))
    if name == "gloria_constant":
        options["fixed_place"] = True
    if name == "joint":
        options["backbone_lr"] = rate_in(options_of(run, "finetuned"))
    if run.has_controls:
        options.pop("patience", None)  # a control that stopped early would have fewer updates
    return options


def options_of(run: Experiment, name: str) -> Section:
    options, rate = usual_options(run, name), (run.config.comparison.rates or {}).get(name)
    if is_searched(run, name):
        rate = read_state(rate_file(run, name)).get("lr")
    return at_rate(options, rate) if rate else options
