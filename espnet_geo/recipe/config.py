"""The recipe's configuration. docs/recipe.md describes each section."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from espnet_geo.data.demo.corpus import DemoSize
from espnet_geo.data.join import check_length
from espnet_geo.decoding.options import SearchOptions
from espnet_geo.errors import InputError, first_line
from espnet_geo.files import read_mapping
from espnet_geo.training.head_schedule import HeadSchedule

Section = dict[str, Any]
SHIPPED = Path(__file__).parents[1] / "conf"


@dataclass
class TokenSettings:
    size: int = 5000
    kind: str = "unigram"


@dataclass
class AdapterChoice:
    rank: int = 128
    targets: list[str] = field(default_factory=lambda: ["encoder.*.feed_forward*", "src_attn"])
    orthogonality: float = 0.8
    entropy: float = 5.0


@dataclass
class Config:
    seed: int = 0
    demo: DemoSize = field(default_factory=DemoSize)
    min_recordings: int = 50
    join_seconds: float = 10.0
    tokens: TokenSettings = field(default_factory=TokenSettings)
    model: Section = field(default_factory=dict)
    training: Section = field(default_factory=dict)
    backbone_training: Section = field(default_factory=dict)
    finetuning: Section = field(default_factory=dict)
    adapter_training: Section = field(default_factory=dict)
    adapters: AdapterChoice = field(default_factory=AdapterChoice)
    head: HeadSchedule = field(default_factory=HeadSchedule)
    decoding: Section = field(default_factory=dict)
    evaluate_on: str = "test"

    def trainer_options(self, stage: Section) -> Section:
        """A stage's ESPnet options on top of the shared ones."""
        merged = OmegaConf.merge({"seed": self.seed}, self.training, stage)
        return cast(Section, OmegaConf.to_container(merged))


def _locate(name: str, beside: Path) -> Path:
    """A file; failing that, `paper` or `conf/paper.yaml` means the shipped one."""
    if (beside / name).is_file():
        return beside / name
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.yaml"))}
    if path := shipped.get(re.sub(r"^conf/|\.yaml$", "", name)):
        return path
    raise InputError(f"{name}: no such configuration; give a file, or one of {', '.join(shipped)}")


def _layers(path: Path, seen: tuple[Path, ...] = ()) -> list[tuple[Path, Section]]:
    if path.resolve() in seen:
        raise InputError(f"{path}: extends itself")
    # Unlike plain YAML, OmegaConf reads 1e-3 as a number and refuses a key given twice.
    settings = read_mapping(path, lambda text: OmegaConf.to_container(OmegaConf.create(text)))
    if (base := settings.pop("extends", None)) is None:
        return [(path, settings)]
    return [*_layers(_locate(str(base), path.parent), (*seen, path.resolve())), (path, settings)]


def load_config(name: str, seed: int | None = None) -> Config:
    merged: DictConfig = OmegaConf.structured(Config)
    for path, settings in _layers(_locate(name, Path())):
        try:
            merged.merge_with(settings)
            config = cast(Config, OmegaConf.to_object(merged))
        except (OmegaConfBaseException, TypeError) as error:
            key = getattr(error, "full_key", "")
            raise InputError(f"{path}: {key}: {first_line(error)}") from error
    if seed is not None:
        config.seed = seed
    try:
        _check(config)
    except (InputError, TypeError) as error:
        raise InputError(f"{path}: {error}") from error
    return config


def _check(config: Config) -> None:
    SearchOptions(**config.decoding)
    check_length(config.join_seconds)
    if config.evaluate_on not in ("dev", "test"):
        raise InputError(f"evaluate_on is {config.evaluate_on!r}; give dev or test")
    if not 0 <= config.seed < 2**31:
        raise InputError(f"seed is {config.seed}; give 0 to {2**31 - 1}")
    if min(vars(config.head).values()) <= 0 or config.head.min_seconds > config.head.max_seconds:
        raise InputError("the settings under head must be positive, with min_seconds the lesser")
