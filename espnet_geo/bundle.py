"""A model with all that it needs: backbone, adapters, heads and bounding box."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from espnet_geo.backbones.base import Backbone
from espnet_geo.backbones.loading import load_backbone
from espnet_geo.bundle_files import (
    ADAPTER_PARTS,
    DIGESTS,
    FIRST_PASS,
    HEAD_NAMES,
    INDEX,
    LANGUAGE_MODELS,
    PART_FILES,
    digests_of,
    refuse_mixed,
    settings_digest,
)
from espnet_geo.corpus.trained import TrainedSpeech
from espnet_geo.errors import InputError
from espnet_geo.files import read_json, write_json, write_text
from espnet_geo.geo.bounds import Bounds
from espnet_geo.geo.notation import parse_place
from espnet_geo.geo.places import CAUTION, Place
from espnet_geo.language_models.loading import (
    LanguageModels,
    packed_language_models,
    saved_files,
    saved_language_models,
)
from espnet_geo.nn import weights
from espnet_geo.nn.adapters import Adapters, AdapterSettings
from espnet_geo.nn.heads import HEADS, RIDGE, HeadChoice
from espnet_geo.nn.heads.base import Head
from espnet_geo.nn.heads.ridge import RidgeHead
from espnet_geo.nn.rules import refuse_foreign_code, rule_named
from espnet_geo.reports.table import markdown_text
from espnet_geo.versions import versions

FORMAT = 2
_CARD = """\
---
library_name: espnet_geo
pipeline_tag: automatic-speech-recognition
---

# A dialect speech recogniser for espnet_geo

    espnet-geo transcribe AUDIO --model THIS_FOLDER --output_dir OUT

{facts}{choice}{caution}
The terms of its backbone and its corpus apply to it.
"""

Part = Adapters | Head
Facts = dict[str, Any]


def _write_part(path: Path, part: nn.Module, facts: Facts) -> Facts:
    facts = facts | {"fingerprint": weights.fingerprint(part.state_dict())}
    weights.write_weights(path, part.state_dict(), facts)
    return facts


def save_part(path: Path, kind: str, part: Part, backbone: str, bounds: Bounds | None) -> Facts:
    """Write adapters or a head, with the backbone's fingerprint and the bounds that they fit."""
    facts = {"kind": kind, "settings": asdict(part.settings), "backbone": backbone}
    return _write_part(path, part, facts | {"bounds": bounds and asdict(bounds)})


@dataclass
class Bundle:
    backbone: Backbone
    adapters: Adapters | None = None
    heads: dict[str, Head] = field(default_factory=dict)
    bounds: Bounds | None = None
    search: dict[str, Any] = field(default_factory=dict)  # the settings it was evaluated with
    note: str = ""
    landmarks: dict[str, Place] = field(default_factory=dict)  # names to draw on its map
    default_head: str | None = None  # None: each command's usual one
    head_choice: HeadChoice | None = None  # None: its heads were not judged
    plain_adapters: Adapters | None = None  # for speech that gets no place, if `adapters` need one
    choice: str = ""  # Markdown for the card: how it did on dev, beside the other systems
    trained_speech: TrainedSpeech = field(default_factory=TrainedSpeech)
    keeps_level: bool = False  # of whole recordings, as bundles of 0.1.0 were evaluated
    backbone_settings: str = ""  # the digest of its files besides the weights
    first_pass: Backbone | None = None  # what the heads read, if `backbone` has other weights
    language_models: LanguageModels = field(default_factory=dict)
    _exact_fingerprint: str = ""  # from before it was narrowed

    @classmethod
    def load(
        cls,
        folder: Path,
        backbone: Backbone | None = None,
        choices: Mapping[str, str] = {},
        read: Callable[[Path, Mapping[str, str]], Backbone] = load_backbone,
    ) -> Self:
        """A bundle, or a plain model's folder. `backbone` stands in for the folder's."""
        if not (folder / INDEX).exists():
            if any((folder / name).exists() for name in PART_FILES.values()):
                raise InputError(
                    f"{folder}: has no {INDEX}; give a whole bundle, such as exp/NAME/model"
                )
            plain = cls(backbone or read(folder, choices))
            plain.backbone_settings = "" if backbone else settings_digest(folder)
            plain.language_models = packed_language_models(plain.backbone, folder)
            return plain
        index = read_json(folder / INDEX)
        if not isinstance(index.get("format"), int):
            raise InputError(f"{folder / INDEX}: is damaged, as it names no format; copy it again")
        if not 1 <= index["format"] <= FORMAT:
            raise InputError(
                f"{folder / INDEX}: has format {index.get('format')}, "
                f"but this espnet_geo reads up to format {FORMAT}; upgrade it"
            )
        try:
            files = [folder / PART_FILES[part] for part in index["parts"]]
            saved_files(folder, fused := index.get(LANGUAGE_MODELS, []))
            degrees = {key: float(value) for key, value in (index["bounds"] or {}).items()}
            bounds = Bounds(**degrees) if degrees else None
            judged = index.get("head_choice") and HeadChoice(**index["head_choice"])
            search, note = dict(index["search"]), str(index["note"])
            names = {name: parse_place(*at) for name, at in index.get("landmarks", {}).items()}
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{folder / INDEX}: is damaged ({error!r}); copy it again") from error
        if choices:
            raise InputError(
                f"{folder}: keeps the {min(choices)} it was trained with; leave it out"
            )
        bundle = cls(
            backbone or read(folder, {}),
            bounds=bounds,
            search=search,
            note=note,
            landmarks=names,
            default_head=index.get("default_head"),
            head_choice=judged,
            choice=str(index.get("choice", "")),
            trained_speech=TrainedSpeech.read(folder),
            keeps_level=bool(index.get("keeps_level", True)),
            backbone_settings=settings_digest(folder),
        )
        if not backbone and index.get("backbone") not in (None, bundle.backbone.fingerprint):
            raise InputError(f"{folder}: is damaged, as its backbone has changed; copy it again")
        for path in files:
            bundle.add(path)
        bundle.language_models = saved_language_models(bundle.backbone, folder, fused)
        refuse_mixed(folder, index)
        return bundle

    def add(self, path: Path) -> Self:
        """Load a part, refusing one that was made for another backbone or other bounds."""
        state, facts = weights.read_weights(path)
        if facts.get("fingerprint") not in (None, weights.fingerprint(state)):
            raise InputError(f"{path}: is damaged, as its weights have changed; copy it again")
        try:
            base = self.head_backbone if facts["kind"] in HEAD_NAMES else self.backbone
            if facts["backbone"] != base.fingerprint:
                raise InputError(
                    f"{path}: was trained on backbone {facts['backbone']}, but {base.origin} "
                    f"is {base.fingerprint}; use the two from one run"
                )
            if facts["kind"] == FIRST_PASS:
                self.first_pass = twin = base.with_own_encoder()
                weights.load_strictly(twin.encoding_parts(), state, path, base.origin)
                twin.fingerprint = facts["encoder_of"]
                return self
            bounds = facts["bounds"] and Bounds(**facts["bounds"])
            if is_adapters := facts["kind"] in ADAPTER_PARTS:
                refuse_foreign_code(rule := facts["settings"]["rule"], path.parent)
                bounds = bounds if rule_named(rule).needs_place else None
            if bounds and self.bounds not in (None, bounds):
                raise InputError(
                    f"{path}: has the bounding box ({bounds}), but the rest of the model "
                    f"has ({self.bounds}); use parts from one run"
                )
            part: Part
            if is_adapters:
                part = self.backbone.new_adapters(AdapterSettings(**facts["settings"]))
                setattr(self, facts["kind"], part)
            else:
                kind = HEADS[name := HEAD_NAMES[facts["kind"]]]
                shape = replace(kind.settings, **facts["settings"])
                part = self.heads[name] = kind.build(self.backbone.width, shape)
        except (KeyError, TypeError) as error:
            raise InputError(
                f"{path}: holds neither adapters nor a head for {self.backbone.origin}"
            ) from error
        weights.load_strictly(part, state, path, f"{facts['kind']} for {self.backbone.origin}")
        part.eval().requires_grad_(False)
        self.bounds = bounds or self.bounds
        return self

    def fuse(self, language_models: LanguageModels) -> None:
        """In place of any of their kind, and of the search options chosen without them."""
        self.language_models |= language_models
        for name in language_models:
            outdated = ("greedy", f"{name}_weight")
            self.search = {key: value for key, value in self.search.items() if key not in outdated}

    def _save_parts(self, folder: Path, backbone: str) -> dict[str, Facts]:
        """In the order in which they load."""
        facts, heads_read = {}, backbone
        for name, adapters in self._all_adapters.items():
            facts[name] = save_part(
                folder / PART_FILES[name], name, adapters, backbone, self.bounds
            )
        if self.first_pass:
            heads_read, encoder = self.first_pass.fingerprint, self.first_pass.encoding_parts()
            own = {"kind": FIRST_PASS, "backbone": backbone, "encoder_of": heads_read}
            facts[FIRST_PASS] = _write_part(folder / PART_FILES[FIRST_PASS], encoder, own)
        for title, head in self.heads.items():
            name = HEADS[title].part
            facts[name] = save_part(folder / PART_FILES[name], name, head, heads_read, self.bounds)
        for name in PART_FILES.keys() - facts:
            (folder / PART_FILES[name]).unlink(missing_ok=True)
        return facts

    def save(self, folder: Path) -> None:
        self.backbone.save(folder, portable=True)
        backbone = weights.fingerprint(self.backbone.model.state_dict())  # `to` may have rounded it
        facts = self._save_parts(folder, backbone)
        for language_model in self.language_models.values():
            language_model.save(folder)
        index = {
            "format": FORMAT,
            "backbone": backbone,
            "parts": list(facts),
            LANGUAGE_MODELS: list(self.language_models),
            "bounds": self.bounds and asdict(self.bounds),
            "search": self.search,
            "note": self.note,
            "landmarks": self.landmarks,
            "default_head": self.default_head,
            "head_choice": self.head_choice and asdict(self.head_choice),
            "choice": self.choice,
            "keeps_level": self.keeps_level,
        }
        self.trained_speech.write(folder)
        write_text(folder / "README.md", self._card(backbone))
        index |= {DIGESTS: digests_of(folder, index, facts), "versions": versions()}
        write_json(folder / INDEX, index)

    def _card(self, fingerprint: str) -> str:
        """A model card, in the form that Hugging Face reads."""
        adapters, size = self.adapters, weights.count_parameters(self.backbone.model)
        facts = {
            "Training": markdown_text(self.note) or "Not recorded",
            "Backbone": f"{size:,} parameters, fingerprint {fingerprint}",
            "Adapters": adapters and f"{adapters.settings.rule} of rank {adapters.settings.rank}",
            "Heads": ", ".join(self.heads),
            "Language models": ", ".join(self.language_models),
            "Places": self.head_choice and markdown_text(self.head_choice.reason),
            "Area": self.bounds,
            "Format": FORMAT,
        }
        rows = "".join(f"- **{name}:** {value}\n" for name, value in facts.items() if value)
        choice = f"\n{self.choice}" if self.choice else ""
        caution = f"\n{CAUTION}\n" if self.heads else ""
        return _CARD.format(facts=rows, choice=choice, caution=caution)

    def export(self, folder: Path, place: Place | None) -> None:
        """Write the backbone in its own format, with the adapters folded in.

        Without a place, any plain adapters stand in for those that need one.
        """
        if place and not (self.adapters or self.heads):
            raise InputError(f"{self.backbone.origin}: has no adapters to fold in at a place")
        state = None
        if adapters := self.plain_adapters if self.needs_place and not place else self.adapters:
            gates = adapters.gates(self.coords([place]) if place and self.bounds else None)
            state = adapters.fold(self.backbone.model, gates).state_dict()
        self.backbone.save(folder, state)
        self.trained_speech.write(folder)

    def to(self, device: str, dtype: str = "float32") -> Self:
        """Gates and the heads stay in float32. The fingerprint stays as it is."""
        if dtype != "float32":
            self._exact_fingerprint = self.fingerprint
        narrowed = self.backbone.to(device, dtype).dtype
        if self.first_pass:
            self.first_pass.to(device, dtype)
        for head in self.heads.values():
            head.to(device)
        for language_model in self.language_models.values():
            language_model.to(device)
        for adapters in self._all_adapters.values():
            adapters.to(device).front_end.to(narrowed)
            for path, factors in adapters.factors():
                for weight in (factors.down, factors.up):
                    weight.data = weight.data.to(self.backbone.dtype_at(path))
        return self

    @property
    def head_backbone(self) -> Backbone:
        return self.first_pass or self.backbone

    def set_head_backbone(self, backbone: Backbone) -> None:
        self.first_pass = None if backbone.fingerprint == self.backbone.fingerprint else backbone

    @property
    def _all_adapters(self) -> dict[str, Adapters]:
        return {name: own for name in ADAPTER_PARTS if (own := getattr(self, name))}

    @property
    def training_places(self) -> list[Place]:
        """Those that the ridge head knows."""
        return (
            list(cast(RidgeHead, self.heads[RIDGE]).training_places) if RIDGE in self.heads else []
        )

    @property
    def fingerprint(self) -> str:
        """Of all that decides a result, the search aside."""
        if self._exact_fingerprint:
            return self._exact_fingerprint
        backbone, parts = self.backbone, nn.ModuleDict({**self._all_adapters, **self.heads})
        if self.first_pass:
            parts[FIRST_PASS] = self.first_pass.encoding_parts()
        digests = [backbone.fingerprint + backbone.choice, weights.fingerprint(parts.state_dict())]
        return "-".join([*digests, *(own.fingerprint for own in self.language_models.values())])

    @property
    def needs_place(self) -> bool:
        return self.adapters is not None and self.adapters.needs_place

    def coords(self, places: Sequence[Place]) -> Tensor:
        assert self.bounds
        for place in set(places):
            self.bounds.check(place)
        return torch.from_numpy(self.bounds.scale(places)).to(self.backbone.device)
