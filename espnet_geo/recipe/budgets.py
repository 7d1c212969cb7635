"""What each system was trained with: its budget, the search for its rate, and its curves."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path

from espnet_geo.files import read_json
from espnet_geo.nn.heads import NEURAL_HEADS
from espnet_geo.recipe.compared import compared, is_searched, rate_file, stage_of
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.systems import System, systems_of
from espnet_geo.reports.document import Document
from espnet_geo.reports.figures import COLOURS, legend_keys
from espnet_geo.reports.table import Cell, ResultTable
from espnet_geo.training.history import HISTORY, History

TITLES = {
    "finetuned": "Fine-tuning",
    "finetuned_control": "Fine-tuning, continued",
    "lora": "LoRA",
    "gloria_constant": "GLoRIA, constant",
    "gloria": "GLoRIA",
    "joint": "Joint",
} | {name: kind.title for name, kind in NEURAL_HEADS.items()}
_PANELS_A_ROW = 3


def trained_stages(run: Experiment) -> list[str]:
    """Those that train on the corpus."""
    return ["finetuned", *map(stage_of, compared(run)), *(NEURAL_HEADS if run.has_places else ())]


def _history_folder(run: Experiment, stage: str) -> Path:
    return run.exp / stage if stage in NEURAL_HEADS else run.exp / stage / "espnet"


def _history(run: Experiment, stage: str) -> History | None:
    """None for a stage that did not train, or that 0.1.0 trained."""
    return History.read(_history_folder(run, stage))


def history_files(run: Experiment, stages: Iterable[str]) -> list[Path]:
    return list(filter(Path.exists, (_history_folder(run, own) / HISTORY for own in stages)))


def budget_files(run: Experiment) -> list[Path]:
    stages = trained_stages(run)
    rates = [rate_file(run, name) for name in compared(run) if is_searched(run, name)]
    return [*map(run.summary, stages), *history_files(run, ["backbone", *stages]), *rates]


def _budget(run: Experiment, system: System) -> list[Cell]:
    last = system.adapters or system.backbone
    if last == "backbone":
        return [0, 0, None, 0]
    stages = {last, "finetuned"} if run.config.finetunes else {last}
    histories = {stage: own for stage in stages if (own := _history(run, stage))}
    updates = sum(own.updates for own in histories.values()) if stages == {*histories} else None
    rate = f"{histories[last].lr:g}" if last in histories else None
    head = _history(run, system.head) if system.head in NEURAL_HEADS else History(0)
    parameters = read_json(run.summary(last))["trainable"]
    return [updates, parameters, rate, head.updates if head else None]


def write_budgets(page: Document, run: Experiment) -> None:
    rows = [[name, *_budget(run, system)] for name, system in systems_of(run).items()]
    page.say(
        "## Budgets",
        "Updates are the recogniser's on the corpus, with those of stage 5. Parameters and the "
        "learning rate are those of its last training. A head learns no text.",
    )
    header = ["system", "updates", "parameters", "lr", "head_updates"]
    page.table("budgets", ResultTable(header, rows))
    trials: list[list[Cell]] = []
    for name in (name for name in compared(run) if is_searched(run, name)):
        search = read_json(rate_file(run, name))
        for rate, loss in search["trials"]:
            shown = f"{loss:.2f}" if math.isfinite(loss) else "diverged"
            trials.append([name, f"{rate:g}", shown, "yes" if rate == search["lr"] else None])
    if trials:
        share = run.config.comparison.trial_share
        measure = {"loss": "Loss", "wer": "WER"}[run.config.comparison.choose_by]
        page.say(f"The rates were searched on dev, with trials of {share:.0%} of the updates:")
        page.table(
            "rates", ResultTable(["Training", "Rate", f"{measure} on dev", "Chosen"], trials)
        )
    titles = {stage: TITLES[stage] for stage in trained_stages(run)}
    write_curves(page, run, {"backbone": "Backbone"} | titles)


def write_parameters(page: Document, run: Experiment) -> None:
    counts = {TITLES[stage]: read_json(run.summary(stage)) for stage in trained_stages(run)}
    rows: list[list[Cell]] = [
        [title, count["trainable"], f"{100 * count['trainable'] / count['backbone']:.2f}"]
        for title, count in counts.items()
        if count["trainable"]
    ]
    page.say("## Parameters")
    page.table("parameters", ResultTable(["Trained", "Parameters", "% of backbone"], rows))


def write_curves(page: Document, run: Experiment, titles: Mapping[str, str]) -> None:
    """A panel for each of these stages, and its points as CSV."""
    histories = {title: own for stage, title in titles.items() if (own := _history(run, stage))}
    if not histories:
        return
    points: list[list[Cell]] = []
    rows = math.ceil(len(histories) / _PANELS_A_ROW)
    with page.figure("curves", "Training curves", 9, 2.2 * rows) as drawn:
        for number, (title, history) in enumerate(histories.items(), 1):
            axes = drawn.add_subplot(rows, _PANELS_A_ROW, number, title=title, xlabel="Updates")
            dev_axes = axes
            if history.dev_measure != "loss":
                dev_axes = axes.twinx()
                dev_axes.set_ylabel(history.dev_measure, color=COLOURS[1])
            axes.plot(*zip(*history.train, strict=True), color=COLOURS[0], linewidth=1)
            dev_axes.plot(*zip(*history.dev, strict=True), color=COLOURS[1], marker=".")
            for panel in (axes, dev_axes):
                panel.locator_params(nbins=3)
            curves = {"Training loss": history.train, f"Dev {history.dev_measure}": history.dev}
            for label, curve in curves.items():
                points += ([title, label, round(update), value] for update, value in curve)
        keys = {"Training loss": ("_", COLOURS[0]), "On dev": (".", COLOURS[1])}
        drawn.legend(*legend_keys(keys), loc="outside upper right", ncols=2)
    page.csv("curves", ResultTable(["Training", "Measure", "Updates", "Value"], points))
