"""One run's options, and the files that its stages share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from espnet_geo.backbones.espnet.files import SAVED_FILES
from espnet_geo.corpus.options import CorpusOptions
from espnet_geo.corpus.sources import UNTRANSCRIBED_DIR
from espnet_geo.errors import InputError
from espnet_geo.files import read_text
from espnet_geo.formats.kaldi import is_directory
from espnet_geo.nn.heads import HEADS
from espnet_geo.recipe.config import PLAIN_NAME, Config, check_seed
from espnet_geo.versions import versions
from espnet_geo.workflow import Resources, Workflow

if TYPE_CHECKING:
    from espnet_geo.backbones.base import Backbone

NOTE, SUMMARY = "note", "summary.json"
STANDARD_SETS = ("standard_train", "standard_dev")


class Pretrained(NamedTuple):
    """A model that the run starts from, or is compared with."""

    folder: Path
    name: str
    family: "type[Backbone]"
    files: Sequence[Path] = ()  # empty in a dry run, which does not download the default model
    bundle_files: Sequence[Path] = ()  # what a bundle holds besides its backbone


@dataclass(frozen=True)
class Experiment:
    work_dir: Path
    name: str
    config: Config
    reading: CorpusOptions
    resources: Resources
    corpus: Path | None = None  # None: the demo corpus
    standard_corpus: Path | None = None  # None: synthetic speech
    second_corpus: Path | None = None  # another variety, to compose speech with
    mixed_corpus: Path | None = None  # speech that switches between the two
    backbone: Pretrained | None = None  # None: trained here
    boundary: Path | None = None  # None: the area around the corpus's places
    baselines: Sequence[Pretrained] = ()
    language: str | None = None
    decoder: str | None = None
    lm_texts: Sequence[Path] | None = None  # for an n-gram, besides the training text
    more_seeds: Sequence[int] = ()  # to train again with, on the same data
    is_repeat: bool = False  # it is the training with one of those
    # These are known once the corpus is split.
    has_text: bool = True
    has_places: bool = True  # enough of the transcribed speech to learn gates from
    can_locate: bool = True  # enough of any speech to check a head by cross-validation
    may_finetune: bool = True  # unless the configuration itself skips that

    def __post_init__(self) -> None:
        if not PLAIN_NAME.fullmatch(self.name):
            raise InputError(f"--name {self.name!r} must be letters, digits and . _ + -")
        for seed in self.more_seeds:
            check_seed("a seed", seed)
        if len({self.config.seed, *self.more_seeds}) <= len(self.more_seeds):
            raise InputError("--seeds names one twice, which would hide their spread")
        for path in self.lm_texts or ():
            if not path.is_file():
                raise InputError(f"{path}: is no file; --lm_text takes plain text")
        if self.lm_texts is not None and self.config.decoding.get("greedy"):
            raise InputError("an n-gram needs a beam; remove `greedy` from the configuration")
        flags = [name for name, value in vars(self.reading).items() if value]
        if flags and not self.corpus:
            raise InputError(f"--{flags[0]} says how to read a corpus; give one with --corpus")
        if self.language and not any("language" in m.family.choice_names for m in self.models):
            raise InputError("--language is for a multilingual model; leave it out")
        if self.resources.num_nodes > 1 and self.resources.ngpu and not self.resources.slurm:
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
    def models(self) -> list[Pretrained]:
        return [*filter(None, [self.backbone]), *self.baselines]

    def choices_for(self, model: Pretrained | None) -> dict[str, str]:
        """--language is for any model of the run that takes one, and --decoder for the backbone."""
        language = self.language if model and "language" in model.family.choice_names else None
        chosen = {"language": language, "decoder": self.decoder if model == self.backbone else None}
        return {name: value for name, value in chosen.items() if value}

    @property
    def made_with(self) -> dict[str, object]:
        seeds = {"seed": self.config.seed, "data_seed": self.config.data_seed}
        resources = {"ngpu": self.resources.ngpu, "num_nodes": self.resources.num_nodes}
        return seeds | resources | {"versions": versions()}

    @property
    def data(self) -> Path:
        return self.work_dir / "data" / self.name

    @property
    def shared(self) -> Path:
        """Holds the first seed's results, and what all seeds read."""
        return self.work_dir / "exp" / self.name

    @property
    def exp(self) -> Path:
        return self.shared / "seeds" / str(self.config.seed) if self.is_repeat else self.shared

    @property
    def repeats(self) -> list[Self]:
        configs = (replace(self.config, seed=seed) for seed in self.more_seeds)
        return [replace(self, config=own, more_seeds=(), is_repeat=True) for own in configs]

    @property
    def features(self) -> Path:
        return self.shared / "features"

    @property
    def evaluated(self) -> Path:
        return self.data / self.config.evaluate_on

    @property
    def training_sets(self) -> tuple[str, ...]:
        return ("train", "dev", *(() if self.backbone else STANDARD_SETS))

    @property
    def has_heads(self) -> bool:
        return self.has_places or self.can_locate

    @property
    def has_controls(self) -> bool:
        return self.has_places and self.config.comparison.controls

    @property
    def untranscribed(self) -> list[Path]:
        """The directory of speech that has only a place, if there is one."""
        return list(filter(is_directory, [self.data / UNTRANSCRIBED_DIR]))

    @property
    def workflow(self) -> Workflow:
        return Workflow(self.work_dir, self.exp, self.resources)

    def model_files(self, stage: str) -> list[Path]:
        """Those of the backbone that a stage saves."""
        names = self.backbone.family.saved_files if self.backbone else SAVED_FILES
        return [self.exp / stage / name for name in names]

    @property
    def ngram_files(self) -> list[Path]:
        """The n-gram, if the run builds one."""
        return [] if self.lm_texts is None else [self.exp / "ngram" / "ngram.arpa"]

    def part(self, stage: str) -> Path:
        """The weights that a stage trains: its adapters, or its head."""
        return self.exp / stage / ("head.safetensors" if stage in HEADS else "adapters.safetensors")

    def summary(self, stage: str) -> Path:
        """The stage's count of trainable parameters."""
        return self.exp / stage / SUMMARY

    @property
    def start_files(self) -> list[Path]:
        """Stage 4's copies of what a bundle that is the backbone holds besides that."""
        given = self.backbone.bundle_files if self.backbone else []
        return [self.exp / "backbone" / path.name for path in given]

    @property
    def continues_adapters(self) -> bool:
        return any(path.name == "adapters.safetensors" for path in self.start_files)

    @property
    def note_files(self) -> list[Path]:
        of_backbone = [self.exp / "backbone" / NOTE] if self.has_text else []
        return [self.data / "all" / NOTE, *of_backbone]

    def note(self) -> str:
        """Where the corpus and the backbone came from, which every table and bundle repeats."""
        corpus, *noted = map(read_text, self.note_files)
        backbone = noted[0] if noted else self.backbone and self.backbone.name
        return f"Corpus: {corpus}. Backbone: {backbone}."
