"""One run's options, and where its files go."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from espnet_geo.backbones.model_files import bundle_files, is_whisper, saved_files
from espnet_geo.data.kaldi import LABEL_TABLES, split_folders, table_files
from espnet_geo.data.options import CorpusOptions
from espnet_geo.errors import InputError
from espnet_geo.files import digest, read_json, read_text, write_json
from espnet_geo.geo.bounds import Bounds
from espnet_geo.recipe.config import PLAIN_NAME, Config
from espnet_geo.recipe.slurm import Slurm
from espnet_geo.training.team import ALONE, Team
from espnet_geo.versions import versions

NOTE = "note"
STANDARD_SETS = ("standard_train", "standard_dev")
FEATURE_FILES = ("feats.scp", "speech_shape", "text_int")


@dataclass(frozen=True)
class System:
    """A row of the comparison: the stages whose results it loads, and the places it is told."""

    title: str
    backbone: str = "finetuned"
    adapters: str | None = None
    places: str | None = None  # "true", "shuffled" or "centre"
    head: str | None = None  # predicts the places instead
    pooled: bool = False  # over each speaker


HEADS = {"crh": "CRH", "early": "Early CRH", "distribution": "Distribution head"}
TRAINED = {"finetuned": "Fine-tuning", "lora": "LoRA", "gloria": "GLoRIA", **HEADS}
_gloria = partial(System, adapters="gloria")
SYSTEMS = {
    "pretrained": System("Pretrained", backbone="backbone"),
    "finetuned": System("Fine-tuned"),
    "lora": System("LoRA", adapters="lora"),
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
}


@dataclass(frozen=True)
class Experiment:
    work_dir: Path
    name: str
    config: Config
    reading: CorpusOptions
    corpus: Path | None = None  # None: the demo corpus
    standard_corpus: Path | None = None  # None: synthetic speech
    second_corpus: Path | None = None  # another variety, to compose speech with
    mixed_corpus: Path | None = None  # speech that switches between the two
    backbone: Path | None = None  # None: trained here
    boundary: Path | None = None  # None: the area around the corpus's places
    baselines: Sequence[Path] = ()
    language: str | None = None
    decoder: str | None = None
    ngpu: int = 0
    num_nodes: int = 1
    nj: int = 1
    slurm: Slurm | None = None
    has_places: bool = True  # enough to learn from; known once the corpus is split
    # These two are set for each step, where it runs.
    step: str = ""
    team: Team = ALONE

    def __post_init__(self) -> None:
        if not PLAIN_NAME.fullmatch(self.name):
            raise InputError(f"--name {self.name!r} must be letters, digits and . _ + -")
        if not self.corpus and (
            flags := [name for name, value in vars(self.reading).items() if value]
        ):
            raise InputError(f"--{flags[0]} says how to read a corpus; give one with --corpus")
        is_for_whisper = any(map(is_whisper, filter(None, (self.backbone, *self.baselines))))
        if self.language and not (is_for_whisper or self.awaits_backbone):
            raise InputError("--language is for Whisper; leave it out")
        if self.num_nodes > 1 and self.ngpu and not self.slurm:
            raise InputError("--num_nodes with GPUs needs --slurm")
        composes = bool(self.config.composition.composed_per_recorded)
        if (self.second_corpus or self.mixed_corpus) and not composes:
            raise InputError(
                "--second_corpus and --mixed_corpus are for composition; "
                "use --config composition, or set composition.composed_per_recorded"
            )
        if composes and (self.corpus or self.mixed_corpus) and not self.second_corpus:
            raise InputError("composition needs speech of another variety; give --second_corpus")
        if self.backbone and self.standard_corpus:
            raise InputError("--standard_corpus trains a backbone; leave it out, or --backbone")
        if not (self.backbone or self.standard_corpus or self.config.demo.standard_recordings):
            raise InputError(
                "this configuration needs --backbone, or --standard_corpus to train one; "
                "to change only some of the demo's settings, start it with `extends: demo`"
            )

    @property
    def awaits_backbone(self) -> bool:
        """A dry run does not download the default one."""
        return bool(self.backbone and not self.backbone.is_dir())

    @property
    def start_files(self) -> list[Path]:
        """Stage 4's copies of what a bundle that is the backbone holds besides that."""
        given = bundle_files(self.backbone) if self.backbone else []
        return [self.exp / "backbone" / path.name for path in given]

    @property
    def continues_adapters(self) -> bool:
        return any(path.name == "adapters.safetensors" for path in self.start_files)

    @property
    def systems(self) -> dict[str, System]:
        """The rows of this run's tables."""
        is_tuned = self.config.trainer_options(self.config.finetuning).get("max_epoch") != 0
        systems = {
            name: system
            for name, system in SYSTEMS.items()
            if (self.has_places or system.adapters != "gloria")
            and (is_tuned or name != "finetuned")
        }
        if self.continues_adapters:
            systems["pretrained"] = replace(systems["pretrained"], title="Earlier bundle")
        return systems

    @property
    def candidates(self) -> dict[str, System]:
        """The systems that the bundle may get, the simplest first. None needs metadata."""
        names = ["pretrained", "finetuned", "lora", "crh_gloria"]
        names += ["distribution_pooled"] * self.config.fit_to_corpus
        return {name: system for name, system in self.systems.items() if name in names}

    @property
    def trained(self) -> dict[str, str]:
        """The titles of the stages that train on the corpus."""
        plain = ("finetuned", "lora")
        return {name: title for name, title in TRAINED.items() if self.has_places or name in plain}

    @property
    def compared_steps(self) -> list[str]:
        """Those whose settings `compare` shows."""
        return ["finetuned", *(["gloria", "crh"] if self.has_places else ["lora"]), "decode_lora"]

    @property
    def choice_file(self) -> Path:
        return self.exp / "choice" / "choice.json"

    @property
    def chosen_search(self) -> dict[str, Any]:
        """What dev added to the configuration's search options."""
        return read_json(self.choice_file)["chosen"]["search"] if self.choice_file.exists() else {}

    @property
    def search(self) -> dict[str, Any]:
        return self.config.decoding | self.chosen_search

    @property
    def language_file(self) -> Path:
        return self.exp / "tokens" / "language.json"

    @property
    def sources(self) -> list[Path]:
        """All that the user gave."""
        corpora = (self.corpus, self.standard_corpus, self.second_corpus, self.mixed_corpus)
        return [*filter(None, (*corpora, self.backbone, self.boundary, *self.baselines))]

    @property
    def varieties(self) -> dict[str, Path | None]:
        """Composition's further corpora. Only the demo has synthetic mixed speech."""
        has_mixed = self.mixed_corpus or not self.second_corpus
        return {"second": self.second_corpus} | ({"mixed": self.mixed_corpus} if has_mixed else {})

    @property
    def data(self) -> Path:
        return self.work_dir / "data" / self.name

    def audio(self, name: str) -> Path:
        """Where the converted, synthetic or joined audio of a data directory goes."""
        return self.data / "audio" / name

    def files_read(self, name: str) -> Path:
        return self.data / name / "files_read.json"

    def reading_of(self, name: str) -> CorpusOptions:
        """Other corpora share only the normaliser."""
        return self.reading if name == "all" else CorpusOptions(normaliser=self.reading.normaliser)

    @property
    def join_seconds(self) -> float:
        """Kaldi directories that come split are kept utterance for utterance."""
        return 0 if self.corpus and split_folders(self.corpus) else self.config.join_seconds

    @property
    def exp(self) -> Path:
        return self.work_dir / "exp" / self.name

    @property
    def logs(self) -> Path:
        return self.exp / "log"

    @property
    def shards(self) -> Path:
        """The running step's finished shards."""
        return self.exp / "shards" / self.step

    @property
    def device(self) -> str:
        """Where the work is done, which under Slurm is not where it is planned."""
        return "cuda" if self.ngpu else "cpu"

    @property
    def processes(self) -> int:
        """That train one model together."""
        return self.num_nodes * max(1, self.ngpu)

    def made_with(self) -> dict[str, object]:
        seeds = {"seed": self.config.seed, "data_seed": self.config.data_seed}
        resources = {"ngpu": self.ngpu, "num_nodes": self.num_nodes}
        return seeds | resources | {"versions": versions()}

    def write_provenance(self, folder: Path) -> None:
        """Fingerprints leave out the tables that hold paths, so they are equal on any machine."""
        sets = [path.parent for path in sorted(self.data.glob("*/utt2spk"))]
        tables = [path for own in sets for path in table_files(own, ("segments", *LABEL_TABLES))]
        data = {str(path.relative_to(self.data)): digest(path) for path in tables}
        facts = self.made_with() | {
            "note": self.note(),
            "config": asdict(self.config),
            "data": data,
        }
        write_json(folder / "provenance.json", facts)

    @property
    def features(self) -> Path:
        return self.exp / "features"

    @property
    def untrained_config(self) -> Path:
        """The model's settings with its tokens, from which features and backbone are made."""
        return self.exp / "tokens" / "config.yaml"

    @property
    def bounds_file(self) -> Path:
        return self.features / "bounds.json"

    def bounds(self) -> Bounds:
        return Bounds(**read_json(self.bounds_file))

    def bounds_if_any(self) -> Bounds | None:
        return self.bounds() if self.has_places else None

    @property
    def note_files(self) -> list[Path]:
        return [self.data / "all" / NOTE, self.exp / "backbone" / NOTE]

    def note(self) -> str:
        """Where the corpus and the backbone came from, which every table and bundle repeats."""
        corpus, backbone = map(read_text, self.note_files)
        return f"Corpus: {corpus}. Backbone: {backbone}."

    @property
    def evaluated(self) -> Path:
        return self.data / self.config.evaluate_on

    @property
    def training_sets(self) -> tuple[str, ...]:
        return ("train", "dev", *(() if self.backbone else STANDARD_SETS))

    def model_files(self, stage: str) -> list[Path]:
        return saved_files(self.exp / stage, bool(self.backbone and is_whisper(self.backbone)))

    @property
    def choices(self) -> dict[str, str]:
        return self.choices_for(self.backbone)

    def choices_for(self, model: Path | None) -> dict[str, str]:
        """--language is for any Whisper of the run, and --decoder for the backbone."""
        language = self.language if model and is_whisper(model) else None
        chosen = {"language": language, "decoder": self.decoder if model == self.backbone else None}
        return {name: value for name, value in chosen.items() if value}

    def part(self, stage: str) -> Path:
        """The file of a stage that trains adapters or the head."""
        return self.exp / stage / ("head.safetensors" if stage in HEADS else "adapters.safetensors")

    def parts_of(self, system: System) -> list[Path]:
        if system.backbone == "backbone":
            return [path for path in self.start_files if path.suffix == ".safetensors"]
        return [self.part(stage) for stage in (system.adapters, system.head) if stage]

    def summary(self, stage: str) -> Path:
        """The stage's count of trainable parameters."""
        return self.exp / stage / "summary.json"

    def hypotheses(self, system: str) -> Path:
        return self.exp / "decode" / system / "1best_recog" / "text"

    def outside_systems(self) -> list[str]:
        found = (path.parents[1].name for path in self.exp.glob("decode/*/1best_recog/text"))
        return sorted(set(found) - SYSTEMS.keys())

    def record(self, step: str) -> Path:
        return self.exp / "records" / f"{step}.json"

    def study(self, name: str) -> Path:
        return self.exp / "studies" / name

    def study_results(self, name: str) -> Path:
        return self.study(name) / "results.json"

    @property
    def gate_spread_file(self) -> Path:
        return self.study_results("gate_spread")

    @property
    def atlas_file(self) -> Path:
        return self.study("atlas") / "atlas.npz"

    def encoder_cache(self, head: str) -> Path:
        return self.exp / ("early_cache" if head == "early" else "encoder_cache")
