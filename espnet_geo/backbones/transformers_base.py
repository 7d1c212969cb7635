"""What the families from transformers share: their checkpoints' files."""

from abc import abstractmethod
from collections.abc import Collection
from pathlib import Path, PurePath
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from espnet_geo.backbones.base import Backbone, Choices, Fetch, model_name
from espnet_geo.errors import InputError, refused_as
from espnet_geo.files import copy_file, read_json
from espnet_geo.nn.weights import State, StreamedState, load_strictly, read_weights, write_weights

CONFIG, WEIGHTS = "config.json", "model.safetensors"
_PICKLED = "pytorch_model.bin"
# In the order that transformers prefers them. An index lists the shards.
_WEIGHT_FORMS = (WEIGHTS, f"{WEIGHTS}.index.json", _PICKLED, f"{_PICKLED}.index.json")
_SIDE_FILES = (
    CONFIG, "generation_config.json", "preprocessor_config.json", "processor_config.json",
    "tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt", "added_tokens.json",
    "special_tokens_map.json",
)  # fmt: skip


def _shards_of(form: Path) -> list[str]:
    if form.suffix != ".json" or not form.exists():
        return [form.name]
    return sorted({PurePath(name).name for name in read_json(form).get("weight_map", {}).values()})


def _weight_files(folder: Path) -> list[Path]:
    if not (form := next(filter(Path.is_file, map(folder.joinpath, _WEIGHT_FORMS)), None)):
        raise InputError(f"{folder}: has no {WEIGHTS}; copy it again")
    files = [folder / name for name in _shards_of(form)]
    if missing := [path.name for path in files if not path.is_file()]:
        raise InputError(f"{folder}: lacks {missing[0]}, which {form.name} lists; copy it again")
    return files


class TransformersBackbone(Backbone):
    model_type: ClassVar[str]
    key_prefix: ClassVar[str]  # of `model` in a checkpoint

    def __init__(self, folder: Path) -> None:
        self._folder, self.origin = folder, model_name(folder)

    @abstractmethod
    def _build(self, choices: Choices) -> None: ...

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        config = folder / CONFIG
        return config.is_file() and read_json(config).get("model_type") == cls.model_type

    @classmethod
    def files(cls, folder: Path) -> list[Path]:
        return [*_weight_files(folder), *filter(Path.is_file, map(folder.joinpath, _SIDE_FILES))]

    @classmethod
    def download_weights(cls, folder: Path, fetch: Fetch) -> None:
        """A repository often has the same weights in several forms, and one is enough."""
        for form in map(folder.joinpath, _WEIGHT_FORMS):
            fetch(_shards_of(form))
            if form.exists():
                return

    @classmethod
    def load(cls, folder: Path, choices: Choices) -> Self:
        cls.files(folder)
        backbone = cls(folder)
        with refused_as(f"{folder}: is no whole {cls.title} model"):
            backbone._build(choices)
        return backbone

    def _settings(self, names: Collection[str]) -> dict[str, Any]:
        """Only these are taken from config.json, as others can name code to fetch and run."""
        return {k: value for k, value in read_json(self._folder / CONFIG).items() if k in names}

    def _read_state(self, mapped: bool = False) -> dict[str, Tensor]:
        shards = (read_weights(path, mapped)[0] for path in _weight_files(self._folder))
        return {k.removeprefix(self.key_prefix): t for shard in shards for k, t in shard.items()}

    def _set_model(self, on_meta_device: nn.Module, state: State) -> None:
        """The weights keep their stored type, as int8 needs no float32 copy of them."""
        self.model = on_meta_device.eval().requires_grad_(False)
        path = _weight_files(self._folder)[0]
        load_strictly(self.model, state, path, self._folder / CONFIG, assign=True)

    def _streamed_state(self) -> State:
        """Empty for pickled weights, which can only be read whole."""
        files = _weight_files(self._folder)
        if files[0].suffix != ".safetensors":
            return {}
        return StreamedState(files, self.key_prefix, self.model.state_dict())

    def _stored_key(self, key: str) -> str:
        return self.key_prefix + key

    def _save_side_files(self, folder: Path) -> None:
        for path in filter(Path.is_file, map(self._folder.joinpath, _SIDE_FILES)):
            copy_file(path, folder / path.name)

    def save(self, folder: Path, state: State | None = None, portable: bool = False) -> None:
        self._save_side_files(folder)
        tensors = (state or self.model.state_dict()).items()
        write_weights(folder / WEIGHTS, {self._stored_key(key): t for key, t in tensors})
