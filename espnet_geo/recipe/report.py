"""Stage 10: RESULTS.md, and its tables as CSV."""

from collections.abc import Mapping

from espnet_geo.data import kaldi
from espnet_geo.data.provenance import read_provenance
from espnet_geo.data.split import refuse_leaks
from espnet_geo.files import read_json, write_text
from espnet_geo.geo.places import centre
from espnet_geo.recipe.experiment import SYSTEMS, Experiment
from espnet_geo.reports.by_region import table_by_region
from espnet_geo.reports.table import Cell, ResultTable, markdown_text
from espnet_geo.scoring.word_errors import WordErrors, score_files

_TRAINED = {"finetuned": "Fine-tuning", "lora": "LoRA", "gloria": "GLoRIA", "crh": "CRH"}


def write_report(run: Experiment) -> None:
    evaluated, train = kaldi.read_directory(run.evaluated), kaldi.read_directory(run.data / "train")
    # The directories may have been edited since the split.
    refuse_leaks({"train": train, run.config.evaluate_on: evaluated})
    errors = {name: score_files(run.evaluated / "text", run.hypotheses(name)) for name in SYSTEMS}
    coords = kaldi.Table(run.hypotheses("crh_gloria").with_name("coords"))
    predicted = {key: kaldi.place_in(coords, key) for key in coords}
    middle = centre({utterance.known_place for utterance in train})
    by_region = table_by_region(
        evaluated,
        {utterance.region for utterance in train},
        {SYSTEMS[name].title: counts for name, counts in errors.items()},
        {"CRH km": predicted, "Centre km": dict.fromkeys(predicted, middle)},
    )
    parameters = ResultTable(
        ["Trained", "Parameters", "% of backbone"], [_parameters(run, stage) for stage in _TRAINED]
    )
    write_text(run.exp / "results" / "wer_by_region.csv", by_region.csv())
    write_text(run.exp / "results" / "parameters.csv", parameters.csv())
    places = len({utterance.place for utterance in evaluated})
    paragraphs = [
        f"# Results of {markdown_text(run.name)}\n",
        f"{markdown_text(run.note())}\n",
        f"WER in percent on the {run.config.evaluate_on} set: {len(evaluated)} utterances from "
        f"{places} places. No speaker or place in it was trained on.\n"
        f"Text is normalised with `{read_provenance(run.evaluated).normaliser}`.\n"
        "The km columns give the mean location error of the head, from one utterance, and of "
        "always guessing the centre of the training places.\n",
        by_region.markdown(),
        _gap(errors),
        parameters.markdown(),
    ]
    write_text(run.exp / "RESULTS.md", "\n".join(paragraphs))


def _parameters(run: Experiment, stage: str) -> list[Cell]:
    counts = read_json(run.summary(stage))
    return [
        _TRAINED[stage],
        counts["trainable"],
        f"{100 * counts['trainable'] / counts['backbone']:.2f}",
    ]


def _gap(errors: Mapping[str, Mapping[str, WordErrors]]) -> str:
    lora, oracle, predicted = (
        WordErrors.pooled(errors[name].values()).errors
        for name in ("lora", "gloria_oracle", "crh_gloria")
    )
    if oracle >= lora:
        return "GLoRIA at the true place does not beat LoRA here, so there is no gap to close.\n"
    return (
        f"CRH+GLoRIA closes {(lora - predicted) / (lora - oracle):.0%} of the gap of "
        f"{lora - oracle} word errors from LoRA to GLoRIA at the true place.\n"
    )
