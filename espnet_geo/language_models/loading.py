"""Opening language models: those that are given, those of a packed model, and a bundle's."""

import os
from collections.abc import Iterable
from pathlib import Path

from espnet_geo.backbones.base import Backbone
from espnet_geo.backbones.espnet.files import CONFIG, packed_lm_files
from espnet_geo.errors import InputError
from espnet_geo.language_models.base import LanguageModel
from espnet_geo.language_models.neural import NeuralLm
from espnet_geo.language_models.ngram import Ngram

# The search weighs each by the option NAME_weight.
KINDS: dict[str, type[NeuralLm | Ngram]] = {"lm": NeuralLm, "ngram": Ngram}
LanguageModels = dict[str, LanguageModel]
_File = str | os.PathLike[str] | None


def given_language_models(
    backbone: Backbone, lm_file: _File, lm_train_config: _File, ngram_file: _File
) -> LanguageModels:
    """The arguments are ESPnet's flags."""
    models = LanguageModels()
    if lm_train_config and not lm_file:
        raise InputError("lm_train_config needs its weights; give lm_file too")
    if lm_file:
        config = Path(lm_train_config or Path(lm_file).with_name(CONFIG))
        models["lm"] = NeuralLm(backbone, config, Path(lm_file))
    if ngram_file:
        models["ngram"] = Ngram(backbone, Path(ngram_file))
    return models


def packed_language_models(backbone: Backbone, folder: Path) -> LanguageModels:
    files = packed_lm_files(folder)
    return {"lm": NeuralLm(backbone, *files)} if files else {}


def saved_files(folder: Path, names: Iterable[str]) -> list[Path]:
    return [folder / file for name in names for file in KINDS[name].saved_files]


def saved_language_models(backbone: Backbone, folder: Path, names: Iterable[str]) -> LanguageModels:
    return {name: KINDS[name](backbone, *saved_files(folder, [name])) for name in names}
