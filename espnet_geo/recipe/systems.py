"""The systems that are compared: their files, the choice among them, and their test set."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from espnet_geo.corpus.choose_split import CLAIMS, held_out_by
from espnet_geo.corpus.split import refuse_leaks, widest_unit
from espnet_geo.corpus.trained import TRAINED_SPEECH
from espnet_geo.errors import InputError
from espnet_geo.files import read_json, read_state, read_text, short_digest, write_text
from espnet_geo.formats import kaldi
from espnet_geo.geo.area import read_boundary
from espnet_geo.nn.heads import RIDGE
from espnet_geo.recipe.compared import compared, joint_backbone, stage_of
from espnet_geo.recipe.config import Section
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.reports.maps import Map, landmarks
from espnet_geo.reports.table import Cell, ResultTable
from espnet_geo.scoring.evaluation import EvaluationSet
from espnet_geo.scoring.word_errors import References


@dataclass(frozen=True)
class System:
    """A row of the comparison: the stages whose results it loads, and the places it is told."""

    title: str
    backbone: str = "finetuned"
    adapters: str | None = None
    places: str | None = None  # "true", "shuffled", "centre", or "fixed" as it was in training
    head: str | None = None  # predicts the places instead
    pooled: bool = False  # over each speaker


_gloria = partial(System, adapters="gloria")
_joint = partial(System, backbone=joint_backbone("joint"), adapters="joint")
CONTROLS = ("finetuned", "lora", "gloria_constant")  # these use no place
HEAD_ROWS = ("crh_pooled", "early_gloria", "distribution_gloria", "distribution_pooled")
SYSTEMS = {
    "pretrained": System("Pretrained", backbone="backbone"),
    "stage5": System("After stage 5"),
    "finetuned": System("Fine-tuned"),
    "lora": System("LoRA", adapters="lora"),
    "gloria_constant": System("GLoRIA, constant", adapters="gloria_constant", places="fixed"),
    "gloria_oracle": _gloria("GLoRIA, true place", places="true"),
    "gloria_centre": _gloria("GLoRIA, centre", places="centre"),
    "gloria_shuffled": _gloria("GLoRIA, shuffled", places="shuffled"),
    "crh_gloria": _gloria("CRH+GLoRIA", head="crh"),
    "crh_pooled": _gloria("CRH+GLoRIA, by speaker", head="crh", pooled=True),
    "early_gloria": _gloria("Early CRH+GLoRIA", head="early"),
    "distribution_gloria": _gloria("Distribution+GLoRIA", head="distribution"),
    "distribution_pooled": _gloria(
        "Distribution+GLoRIA, by speaker", head="distribution", pooled=True
    ),
    "joint_oracle": _joint("Joint, true place", places="true"),
    "joint_shuffled": _joint("Joint, shuffled", places="shuffled"),
    "joint_predicted": _joint("Joint, predicted", head="distribution"),
    "joint_pooled": _joint("Joint, by speaker", head="distribution", pooled=True),
    "joint_ridge": _joint("Joint, ridge head by speaker", head=RIDGE, pooled=True),
}


def systems_of(run: Experiment) -> dict[str, System]:
    """The rows of the run's tables."""
    trained = compared(run)
    systems = {name: s for name, s in SYSTEMS.items() if s.adapters in (None, *trained)}
    if not run.config.comparison.head_rows:
        systems = {name: system for name, system in systems.items() if name not in HEAD_ROWS}
    # On real speech the ridge head tends to place best, and then `transcribe` steers by it.
    if not (run.config.fit_to_corpus and run.can_locate):
        systems.pop("joint_ridge", None)
    if "finetuned" in trained:
        systems["finetuned"] = replace(systems["finetuned"], backbone=stage_of("finetuned"))
    first = "stage5" if "finetuned" in trained else "finetuned"  # the row of stage 5's model
    if not run.config.finetunes:
        del systems[first]
    if first != "stage5":
        del systems["stage5"]
    if run.continues_adapters:
        systems["pretrained"] = replace(systems["pretrained"], title="Earlier bundle")
    return systems


def shippable(run: Experiment) -> dict[str, System]:
    """The systems that the bundle may get, the simplest first. None needs metadata."""
    names = ["pretrained", "stage5", "finetuned", "lora", "crh_gloria"]
    names += ["joint_predicted", "joint_pooled", "joint_ridge"]
    if run.config.fit_to_corpus:
        names.append("distribution_pooled")
    return {name: system for name, system in systems_of(run).items() if name in names}


def tried_on_dev(run: Experiment) -> dict[str, System]:
    names = (*shippable(run), *CONTROLS)
    return {name: system for name, system in systems_of(run).items() if name in names}


def parts_of(run: Experiment, system: System) -> list[Path]:
    if system.backbone == "backbone":
        weights = (path for path in run.start_files if path.suffix == ".safetensors")
        return [path for path in weights if path.stem != "lm"]
    return [run.part(stage) for stage in (system.adapters, system.head) if stage]


def files_of(run: Experiment, *systems: System) -> list[Path]:
    files = list(run.ngram_files)
    for system in systems:
        heads_read = run.model_files("finetuned") if system.head else []
        files += [*run.model_files(system.backbone), *heads_read, *parts_of(run, system)]
    return list(dict.fromkeys(files))


def hyp_file(run: Experiment, system: str) -> Path:
    return run.exp / "decode" / system / "1best_recog" / "text"


def _speech_digest(run: Experiment) -> str:
    """Of who says how much under each id. Corrected references leave it as it is."""
    utterances = kaldi.read_directory(run.evaluated)
    return short_digest(repr([(u.id, u.speaker, round(u.seconds, 2)) for u in utterances]))


def made_for_file(run: Experiment, system: str) -> Path:
    return run.exp / "decode" / system / "made_for"


def mark_outside(run: Experiment, system: str) -> None:
    """Record the speech of hypotheses that outlast the run that was asked for them."""
    write_text(made_for_file(run, system), _speech_digest(run))


def refuse_stale_outside(run: Experiment, system: str) -> None:
    if (path := made_for_file(run, system)).exists() and read_text(path) != _speech_digest(run):
        raise InputError(
            f"{path.parent}: was made for another {run.config.evaluate_on} set; "
            "give it again with --hyp or --baseline, or delete the folder"
        )


def choice_file(run: Experiment) -> Path:
    return run.exp / "choice" / "choice.json"


def chosen_search(run: Experiment, system: System | None = None) -> Section:
    """What the choice on dev added to the configuration's search options.

    Each model has its own best, or one could lose by a search that suits another. With no
    `system`, it is the bundle's.
    """
    if not (choice := read_state(choice_file(run))):
        return {}
    model, known = system and (system.backbone, system.adapters), systems_of(run)
    same = [name for name, own in known.items() if (own.backbone, own.adapters) == model]
    trials = (trial for trial in choice["trials"] if trial["system"] in same)
    best = min(trials, key=lambda trial: trial["wer"], default=choice["chosen"])
    return dict(best["search"])


def search_of(run: Experiment, system: System | None = None) -> Section:
    return run.config.decoding | chosen_search(run, system)


def held_out_claim(run: Experiment, name: str) -> str:
    """What the set `name` shares with the speech that was trained on."""
    sets = [own for own in run.training_sets if own.endswith("train")]
    train = [utterance for own in sets for utterance in kaldi.read_directory(run.data / own)]
    claim = CLAIMS[widest_unit(train, kaldi.read_directory(run.data / name))]
    start = {path.name for path in run.start_files}
    if TRAINED_SPEECH in start:
        return f"In this run: {claim} The backbone never heard it, but may know its speakers."
    if run.backbone:
        return f"In this run: {claim} The backbone keeps no record, so it may have heard it."
    return claim


def choice_on_dev(run: Experiment) -> tuple[str, ResultTable]:
    """The comparison that chose the bundle's system: a paragraph of Markdown, and its table."""
    choice = read_json(choice_file(run))
    rows: list[list[Cell]] = []
    for trial in choice["trials"]:
        search = ", ".join(f"{name} {value}" for name, value in trial["search"].items())
        mark = "yes" if trial == choice["chosen"] else None
        title = systems_of(run)[trial["system"]].title
        rows.append([title, search or "as set", trial["wer"], mark])
    why = "did best" if run.config.ship == "best" else "the configuration names, and how it did"
    header = ["System", "Search", f"{choice.get('rate', 'WER')} on dev", "In the bundle"]
    text = (
        f"The bundle has the system that {why} on {choice['words']:,} words of the dev set.\n"
        f"{held_out_claim(run, 'dev')}"
    )
    return text, ResultTable(header, rows)


def evaluation_set(run: Experiment) -> EvaluationSet:
    evaluated, train = kaldi.read_directory(run.evaluated), kaldi.read_directory(run.data / "train")
    # The directories may have been edited since the split.
    refuse_leaks({"train": train, run.config.evaluate_on: evaluated}, held_out_by(run.evaluated))
    return EvaluationSet(evaluated, References(run.evaluated / "text"), train)


def map_of(run: Experiment, test: EvaluationSet) -> Map:
    everyone = [*test.train, *test.utterances]
    outline = read_boundary(run.boundary) if run.boundary else None
    return Map([utterance.known_place for utterance in everyone], landmarks(everyone), outline)
