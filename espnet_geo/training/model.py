"""What ESPnet's trainer trains: a whole backbone, adapters on a frozen one, or both."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, Self

import torch
from espnet2.train.abs_espnet_model import AbsESPnetModel
from torch import Tensor, nn

from espnet_geo.backbones.base import Backbone
from espnet_geo.nn.adapters import Adapters
from espnet_geo.nn.device import has_bfloat16
from espnet_geo.nn.view import view


def learning_part(model: nn.Module, adapters: Adapters | None, is_joint: bool) -> nn.Module:
    if adapters and is_joint:
        return nn.ModuleDict({"backbone": model, "adapters": adapters})
    return adapters or model


class TrainedModel(AbsESPnetModel):  # type: ignore[misc]
    """Takes stored features. Its state is the part that learns, under that part's own keys.

    A backbone's checkpoints therefore load in stock ESPnet, and the adapters' stay small.
    """

    def __init__(
        self,
        backbone: Backbone,
        adapters: Adapters | None,
        specaug: nn.Module | None,
        penalty_weights: Mapping[str, float],
        bfloat16: bool = False,
        is_joint: bool = False,
        fixed_place: bool = False,
    ) -> None:
        """With `bfloat16`, products are in that type where the device has it. Weights are not.

        With `is_joint` the backbone learns beside its adapters. With `fixed_place` those get the
        middle of the bounding box for all speech.
        """
        super().__init__()
        self.asr: nn.Module = backbone.model
        self.adapters, self.specaug, self._loss = adapters, specaug, backbone.loss
        self._is_frozen, self._fixed_place = bool(adapters) and not is_joint, fixed_place
        if not self._is_frozen:
            for parameter in backbone.trainable_parameters():
                parameter.requires_grad_(True)
        self.penalty_weights, self._bfloat16 = penalty_weights, bfloat16

    @property
    def learning(self) -> nn.Module:
        return learning_part(self.asr, self.adapters, not self._is_frozen)

    def state_dict(self) -> dict[str, Any]:
        return self.learning.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> object:
        return self.learning.load_state_dict(state_dict, strict)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self._is_frozen:
            # Running statistics would drift, and pass one would no longer be what the head knows.
            for module in self.asr.modules():
                if isinstance(module, nn.BatchNorm1d):
                    module.eval()
        return self

    def forward(
        self,
        speech: Tensor,
        speech_lengths: Tensor,
        text: Tensor,
        text_lengths: Tensor,
        coords: Tensor | None = None,
        **_: Any,
    ) -> tuple[Tensor, dict[str, Tensor], Tensor]:
        asr, penalties = view(self.asr), {}
        if self.specaug and self.training:
            speech, speech_lengths = self.specaug(speech, speech_lengths)
        if self._fixed_place:
            coords = speech.new_zeros(len(speech), 2)
        if self.adapters:
            gates = self.adapters.gates(coords)
            asr, penalties = self.adapters.bind(asr, gates), self.adapters.penalties(gates)
        # The statistic `loss` stays the recognition loss, so all systems pick their epoch alike.
        is_mixed = self._bfloat16 and has_bfloat16(speech.device)
        with torch.autocast(speech.device.type, torch.bfloat16) if is_mixed else nullcontext():
            loss, stats, weight = self._loss(asr, speech, speech_lengths, text, text_lengths)
        for name, penalty in penalties.items():
            loss = loss + self.penalty_weights.get(name, 1.0) * penalty
            stats[name] = penalty.detach()[None]
        return loss, stats, weight

    def collect_feats(self, speech: Tensor, speech_lengths: Tensor, **_: Any) -> dict[str, Tensor]:
        return {"feats": speech, "feats_lengths": speech_lengths}
