"""The recipe's configuration. docs/recipe.md describes each section."""

import re
from dataclasses import dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from espnet_geo.audio.reading import MAX_SECONDS
from espnet_geo.corpus.demo.synthesis import DemoSize
from espnet_geo.corpus.join import check_length
from espnet_geo.decoding.options import SearchOptions
from espnet_geo.errors import InputError, first_line, nearest, refuse_unknown
from espnet_geo.files import read_mapping
from espnet_geo.grouping import flattened
from espnet_geo.nn.heads import NEURAL_HEADS
from espnet_geo.nn.rules import module_of
from espnet_geo.training.schedule import HeadSchedule

Section = dict[str, Any]
PLAIN_NAME = re.compile(r"\w[\w.+-]*")
SHIPPED = Path(__file__).parents[1] / "conf"
MAX_NGRAM_ORDER = 12
SHIPPABLE = ("best", "lora", "crh_gloria", "joint_predicted")
COMPARED = ("finetuned", "lora", "gloria_constant", "gloria", "joint")  # with one budget


def merged(*sections: Section) -> Section:
    return cast(Section, OmegaConf.to_container(OmegaConf.merge(*sections)))


@dataclass
class TokenSettings:
    size: int = 5000
    kind: str = "unigram"


@dataclass
class AdapterChoice:
    rank: int | None = 128  # None: fitted to the corpus
    targets: list[str] | None = None  # None: the feed-forward and cross-attention layers
    orthogonality: float = 0.0
    entropy: float = 0.0
    random_start: bool = False  # of GLoRIA, as in its paper
    gate_gain: float | None = None  # how much faster its gates learn; None: 1, or fitted


@dataclass
class Candidate:
    """An adapter to train. Its rank and targets default to those under `adapters`."""

    rule: str = "lora"
    name: str | None = None
    rank: int | None = None
    targets: list[str] | None = None
    alpha: float | None = None
    front_end: bool = False
    options: Section = field(default_factory=dict)
    training: Section = field(default_factory=dict)
    against: str | None = None  # None: the first of the list

    @property
    def label(self) -> str:
        return self.name or self.rule


@dataclass
class Composition:
    composed_per_recorded: list[float] = field(default_factory=list)
    adapter: Candidate = field(default_factory=Candidate)
    demo_recordings: int = 200


@dataclass
class Comparison:
    controls: bool = False  # with the joint system and the search for rates
    head_rows: bool = True  # GLoRIA with each head and pooling, besides the paper's
    rates: dict[str, float | None] | None = None  # of the trainings that are not searched
    rate_step: float = 3.0  # between two rates that are tried
    trial_share: float = 0.2  # of the updates, that a trial gets
    choose_by: str = "loss"  # on dev; or "wer", which needs long trials and a large dev set


@dataclass
class Studies:
    by_default: bool = True  # or only where --stage or --stop_stage asks for them
    durations: list[float] = field(default_factory=lambda: [3, 10, 20, 30, 60])
    radii_km: list[float] = field(default_factory=lambda: [5, 15, 25, 50, 75, 100])
    components: int = 16
    word_utterances: int = 2000


@dataclass
class NgramSettings:
    order: int = 5  # in tokens
    weights: list[float] = field(default_factory=lambda: [0.15, 0.3, 0.6, 1.2])  # tried on dev


@dataclass
class Config:
    seed: int = 0
    data_seed: int = 0
    fit_to_corpus: bool = False
    workers: int = 1  # up to this many processes train and decode side by side, on a CPU
    demo: DemoSize = field(default_factory=DemoSize)
    min_recordings: int = 50
    join_seconds: float = 10.0
    max_seconds: float = MAX_SECONDS
    tokens: TokenSettings = field(default_factory=TokenSettings)
    model: Section = field(default_factory=dict)
    training: Section = field(default_factory=dict)
    backbone_training: Section = field(default_factory=dict)
    finetuning: Section = field(default_factory=dict)
    adapter_training: Section = field(default_factory=dict)
    adapters: AdapterChoice = field(default_factory=AdapterChoice)
    comparison: Comparison = field(default_factory=Comparison)
    compare_adapters: list[Candidate] = field(default_factory=list)
    composition: Composition = field(default_factory=Composition)
    head: HeadSchedule = field(default_factory=HeadSchedule)
    distribution_head: Section = field(
        default_factory=lambda: {"anneal": True, "weight_decay": 0.05}
    )
    early_block: int | None = None
    studies: Studies = field(default_factory=Studies)
    decoding: Section = field(default_factory=dict)
    ngram: NgramSettings = field(default_factory=NgramSettings)
    evaluate_on: str = "test"
    ship: str = "best"  # on dev; or the name of the system that the bundle gets

    def trainer_options(self, *stage: Section) -> Section:
        """A stage's ESPnet options on top of the shared ones."""
        return merged({"seed": self.seed}, self.training, *stage)

    @property
    def finetunes(self) -> bool:
        return (self.training | self.finetuning).get("max_epoch") != 0

    def adapter_options(self, candidate: Candidate) -> Section:
        options = self.trainer_options(self.adapter_training, candidate.training)
        shared = self.adapters
        options["low_rank"] = {"rank": shared.rank, "targets": shared.targets}
        for name in ("rule", "rank", "targets", "alpha", "front_end", "options"):
            if (value := getattr(candidate, name)) != getattr(Candidate(rule=""), name):
                options["low_rank"][name] = value
        if candidate.rule == "gloria":
            weights = {"orthogonality": shared.orthogonality, "entropy": shared.entropy}
            options.setdefault("penalty_weights", weights)
            # Only what differs from the published form is named.
            own: Section = {} if shared.random_start else {"zero_start": True}
            own |= {} if shared.gate_gain in (None, 1) else {"gate_gain": shared.gate_gain}
            if own:
                options["low_rank"]["options"] = own | candidate.options
        return options

    def search_for(self, is_hybrid: bool) -> Section:
        """`ctc_weight` weighs CTC against attention, so it is for models that have both."""
        return {k: value for k, value in self.decoding.items() if is_hybrid or k != "ctc_weight"}

    def schedule_of(self, head: str) -> HeadSchedule:
        return replace(self.head, **self.distribution_head) if head == "distribution" else self.head


def _locate(name: str, beside: Path) -> Path:
    """A file; failing that, `paper` or `conf/paper.yaml` means the shipped one."""
    if (beside / name).is_file():
        return beside / name
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.yaml"))}
    if path := shipped.get(re.sub(r"^conf/|\.yaml$", "", name)):
        return path
    hint, names = nearest(name, shipped), ", ".join(shipped)
    raise InputError(f"{name}: no such configuration{hint}; give a file, or one of {names}")


def _layers(path: Path, seen: tuple[Path, ...] = ()) -> list[tuple[Path, Section]]:
    if path.resolve() in seen:
        raise InputError(f"{path}: extends itself")
    # Unlike plain YAML, OmegaConf reads 1e-3 as a number and refuses a key given twice.
    settings = read_mapping(path, lambda text: OmegaConf.to_container(OmegaConf.create(text)))
    if (base := settings.pop("extends", None)) is None:
        return [(path, settings)]
    return [*_layers(_locate(str(base), path.parent), (*seen, path.resolve())), (path, settings)]


def _with_given_rate(settings: Section) -> Section:
    """A file's own rate for the adapters replaces the search, and any stored result of that."""
    if (rate := flattened(settings).get("adapter_training.optim_conf.lr")) is None:
        return settings
    rates = {name: rate for name in COMPARED if name != "finetuned"}
    return merged({"comparison": {"rates": rates}}, settings)


def load_config(name: str, base: str | None = None, **seeds: int | None) -> Config:
    """A configuration that says nothing of the model or its training extends `base`."""
    layers = _layers(_locate(name, Path()))
    if base and not any(settings.keys() & {"model", "training"} for _, settings in layers):
        layers = _layers(SHIPPED / f"{base}.yaml") + layers
    whole: DictConfig = OmegaConf.structured(Config)
    for path, settings in layers:
        try:
            whole.merge_with(_with_given_rate(settings))
            config = cast(Config, OmegaConf.to_object(whole))
        except (OmegaConfBaseException, TypeError) as error:
            key = getattr(error, "full_key", "")
            kind = getattr(error, "object_type", None)
            known = [own.name for own in fields(kind)] if is_dataclass(kind) else []
            name = str(getattr(error, "key", ""))
            hint = "" if name in known else nearest(name, known)
            raise InputError(f"{path}: {key}: {first_line(error)}{hint}") from error
    config = replace(config, **{name: seed for name, seed in seeds.items() if seed is not None})  # type: ignore[arg-type]
    try:
        _check(config)
    except (InputError, TypeError) as error:
        raise InputError(f"{path}: {error}") from error
    return config


def check_seed(name: str, seed: int) -> None:
    if not 0 <= seed < 2**31:
        raise InputError(f"{name} is {seed}; give 0 to {2**31 - 1}")


def _check(config: Config) -> None:
    refuse_unknown("search option", config.decoding, [own.name for own in fields(SearchOptions)])
    SearchOptions(**config.decoding)
    refuse_unknown("setting of a head", config.distribution_head, vars(config.head))
    if not (2 <= config.ngram.order <= MAX_NGRAM_ORDER and config.ngram.weights):
        raise InputError(f"ngram takes an order of 2 to {MAX_NGRAM_ORDER}, and some weights")
    for weight in config.ngram.weights:
        SearchOptions(ngram_weight=weight)
    check_length(config.join_seconds)
    if config.evaluate_on not in ("dev", "test"):
        raise InputError(f"evaluate_on is {config.evaluate_on!r}; give dev or test")
    if config.adapters.rank is None and not config.fit_to_corpus:
        raise InputError("adapters.rank is null; give a number, or set fit_to_corpus")
    if config.adapters.gate_gain is not None and not config.adapters.gate_gain > 0:
        raise InputError(f"adapters.gate_gain is {config.adapters.gate_gain}; give more than 0")
    if config.ship not in SHIPPABLE:
        raise InputError(f"ship is {config.ship!r}; give {', '.join(SHIPPABLE)}")
    check_seed("seed", config.seed)
    check_seed("data_seed", config.data_seed)
    for head in map(config.schedule_of, NEURAL_HEADS):
        least = min(head.max_epoch, head.batch_size, head.lr, head.warmup_steps, head.min_seconds)
        if least <= 0 or head.weight_decay < 0 or head.min_seconds > head.max_seconds:
            raise InputError("a head's settings must be positive, with min_seconds the lesser")
    _check_comparison(config.comparison)
    _check_candidates(config.compare_adapters)
    for candidate in (*config.compare_adapters, config.composition.adapter):
        module_of(candidate.rule)
    ratios = config.composition.composed_per_recorded
    if len(set(ratios)) < len(ratios) or not all(0 <= ratio <= 1000 for ratio in ratios):
        raise InputError("composed_per_recorded takes different numbers from 0, such as [0, 1, 2]")
    studies = config.studies
    sizes = (*studies.durations, *studies.radii_km, studies.components, studies.word_utterances)
    if not min(sizes) > 0:
        raise InputError("the settings under studies must be positive")


def _check_comparison(comparison: Comparison) -> None:
    refuse_unknown("training under comparison.rates", rates := comparison.rates or {}, COMPARED)
    if not all(rate is None or rate > 0 for rate in rates.values()):
        raise InputError("the rates of the adapters and under comparison.rates must be positive")
    if comparison.choose_by not in ("loss", "wer"):
        raise InputError(f"comparison.choose_by is {comparison.choose_by!r}; give loss or wer")
    if not (comparison.rate_step > 1 and 0 < comparison.trial_share <= 1):
        raise InputError("comparison takes a rate_step over 1, and a trial_share over 0, up to 1")


def _check_candidates(candidates: list[Candidate]) -> None:
    labels = [candidate.label for candidate in candidates]
    for candidate in candidates:
        if labels.count(label := candidate.label) > 1 or not PLAIN_NAME.fullmatch(label):
            raise InputError(
                f"compare_adapters: {label!r} needs a `name` of its own, "
                "of letters, digits and . _ + -"
            )
        if candidate.against not in (None, *labels):
            raise InputError(f"compare_adapters: {label} is set against one that is not listed")
