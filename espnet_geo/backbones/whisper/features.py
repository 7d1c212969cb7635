"""Whisper's log mel spectrogram."""

from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from espnet_geo.files import read_json

# Scaled values are clamped to this range below their peak, and to this floor.
_RANGE, _FLOOR = 2.0, -1.5
_TOP_HZ = 8000.0


@dataclass(frozen=True)
class LogMel:
    """Its settings have the names and defaults of transformers."""

    feature_size: int = 80
    sampling_rate: int = 16000
    hop_length: int = 160
    chunk_length: int = 30
    n_fft: int = 400

    @classmethod
    def read(cls, folder: Path) -> Self:
        processor = folder / "processor_config.json"
        nested = read_json(processor) if processor.is_file() else {}
        stored = nested.get("feature_extractor") or read_json(folder / "preprocessor_config.json")
        return cls(**{own.name: stored[own.name] for own in fields(cls) if own.name in stored})

    @property
    def padded_frames(self) -> int:
        return self.chunk_length * self.sampling_rate // self.hop_length

    @cached_property
    def _filters(self) -> Tensor:
        from torchaudio.functional import melscale_fbanks  # slow to import

        bands = self.n_fft // 2 + 1, 0.0, _TOP_HZ, self.feature_size, self.sampling_rate
        filters: Tensor = melscale_fbanks(*bands, norm="slaney", mel_scale="slaney")
        return filters

    def __call__(self, speech: Tensor) -> Tensor:
        """(frames, bins): only those that cover the audio, as the rest follows from them."""
        covering = -(-(len(speech) + self.n_fft // 2) // self.hop_length)
        speech = functional.pad(speech, (0, self.n_fft))[: self.chunk_length * self.sampling_rate]
        window = torch.hann_window(self.n_fft, device=speech.device)
        spectra = torch.stft(
            speech, self.n_fft, self.hop_length, window=window, return_complex=True
        )
        powers = spectra.t()[: min(covering, self.padded_frames)].abs().square()
        scaled = (powers @ self._filters.to(speech.device)).log10() / 4 + 1
        return scaled.clamp(min=_silence(scaled))

    def padded(self, mel: Tensor) -> Tensor:
        """(bins, frames), with silence up to the full length."""
        return functional.pad(mel.t(), (0, self.padded_frames - len(mel)), value=_silence(mel))


def _silence(mel: Tensor) -> float:
    return max(_FLOOR, float(mel.max()) - _RANGE)
