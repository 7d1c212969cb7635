"""ESPnet models whose encoder has no fast path, such as Branchformer or an RNN."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from espnet2.legacy.nets.pytorch_backend.transformer.repeat import MultiSequential
from torch import Tensor, nn

from espnet_geo.backbones.base import padded
from espnet_geo.backbones.espnet.backbone import EspnetBackbone, Outputs, unpadded
from espnet_geo.backbones.espnet.fast_layers import has_fast_encoder, with_fast_products
from espnet_geo.errors import InputError
from espnet_geo.nn.adapters import Adapters, AdapterSettings
from espnet_geo.nn.low_rank import set_lengths
from espnet_geo.nn.view import view

_PROBED_FEATURES = 48, 96  # multiples of every stride


class StockEncoderBackbone(EspnetBackbone):
    """It runs through ESPnet's own forward, one utterance at a time."""

    title = "ESPnet's other encoders"
    keeps_wer_narrowed = False  # which has not been measured

    @classmethod
    def describes(cls, config: Mapping[str, Any]) -> bool:
        return not has_fast_encoder(config)

    @property
    def _has_blocks(self) -> bool:
        """Whether its layers give the output's frames. If not, the heads read only the output."""
        encoder = self.model.encoder
        is_plain = hasattr(encoder, "encoders") and not hasattr(encoder, "block_size")
        return is_plain and not self.model.postencoder

    def _count_blocks(self) -> int:
        return super()._count_blocks() if self._has_blocks else 1

    @cached_property
    def _reach_and_stride(self) -> tuple[int, int]:
        """Measured, and so the reach may be up to a stride too long."""
        bins = self.config["input_size"] or self.model.frontend.output_size()
        with torch.no_grad():
            inputs = (torch.zeros(features, bins) for features in _PROBED_FEATURES)
            fewer, more = (len(self._forward(self.model, [own])[0][0]) for own in inputs)
        short, long = _PROBED_FEATURES
        stride = round((long - short) / (more - fewer))
        return short - (fewer - 1) * stride, stride

    @property
    def _depends_on_padding(self) -> bool:
        return True

    def _faster[M: nn.Module](self, own_view: M) -> M:
        return with_fast_products(own_view)

    def new_adapters(self, settings: AdapterSettings) -> Adapters:
        adapters = super().new_adapters(settings)
        if adapters.rule.mixes_frames and not self._has_blocks:
            raise InputError(
                f"{settings.rule} needs whole utterances in each of the encoder's layers"
            )
        return adapters

    def subsample_all(self, features: Sequence[Tensor], model: Any = None) -> list[Tensor]:
        return [*map(self._normalised, features)]

    def _outputs(
        self, model: Any, frames: Sequence[Tensor], block: int | None = None
    ) -> list[Outputs]:
        shortened = {}
        if block and self._has_blocks:
            shortened["encoder.encoders"] = MultiSequential(*list(model.encoder.encoders)[:block])
        model = view(model, shortened)
        set_lengths(model, self._subsampled(torch.tensor([*map(len, frames)], device=self.device)))
        return self._forward(model, frames)

    def _forward(self, model: Any, frames: Sequence[Tensor]) -> list[Outputs]:
        model = self._faster(view(model, dict.fromkeys(("frontend", "normalize", "decoder"))))
        for part in model.encoder.modules():
            if type(part).__name__ == "RNNP":  # which drops out in eval too, so its text is random
                part.dropout = 0.0
        output, lengths = model.encode(*padded(frames))
        return unpadded(output, lengths.tolist())

    def encode_blocks(
        self, frames: Sequence[Tensor], blocks: Sequence[int], to_the_end: bool = False
    ) -> Iterator[tuple[Tensor, Tensor | None]]:
        if self._has_blocks:
            return super().encode_blocks(frames, blocks, to_the_end)
        return ((own[None], own if to_the_end else None) for own in self.encode_unadapted(frames))
