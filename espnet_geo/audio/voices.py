"""Speaker embeddings, from Resemblyzer's LSTM (Resemble AI, Apache-2.0).

Only its weights are used. Importing the package would need webrtcvad, and librosa's start-up.
"""

from collections.abc import Iterable
from functools import cache
from importlib.metadata import distribution
from itertools import batched

import numpy as np
import torch
from torch import Tensor, nn
from torchaudio.transforms import MelSpectrogram

from espnet_geo.audio.waveform import SAMPLE_RATE

# As it was trained.
WINDOW_SECONDS, LEVEL_DB = 1.6, -30.0
BANDS, WIDTH, LAYERS = 40, 256, 3
WINDOWS_AT_ONCE = 32


class _VoiceEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(BANDS, WIDTH, LAYERS, batch_first=True)
        self.linear = nn.Linear(WIDTH, WIDTH)

    def forward(self, powers: Tensor) -> Tensor:
        last = self.lstm(powers)[1][0][-1]
        return nn.functional.normalize(self.linear(last).relu())


@cache
def _encoder() -> _VoiceEncoder:
    path = distribution("resemblyzer").locate_file("resemblyzer/pretrained.pt")
    state = torch.load(str(path), "cpu", weights_only=True)["model_state"]
    encoder = _VoiceEncoder().eval().requires_grad_(False)
    encoder.load_state_dict({key: state[key] for key in encoder.state_dict()})
    return encoder


@cache
def _mel() -> nn.Module:
    librosas = {"norm": "slaney", "mel_scale": "slaney", "pad_mode": "constant"}
    mel: nn.Module = MelSpectrogram(SAMPLE_RATE, 400, hop_length=160, n_mels=BANDS, **librosas)
    return mel


@torch.inference_mode()
def mel_powers(samples: np.ndarray) -> np.ndarray:
    """(..., frames, bands), every 10 ms."""
    return np.asarray(_mel()(torch.from_numpy(samples)).mT)


@torch.inference_mode()
def embed(windows: Iterable[np.ndarray]) -> np.ndarray:
    """(windows, width), of length 1. A short window is repeated to the usual length."""
    size, embeddings = round(WINDOW_SECONDS * SAMPLE_RATE), [np.zeros((0, WIDTH), np.float32)]
    for batch in batched(windows, WINDOWS_AT_ONCE):
        samples = np.stack([np.resize(window, size) for window in batch])
        samples *= 10 ** (LEVEL_DB / 20) / (samples.std(axis=1, keepdims=True) + 1e-9)
        embeddings.append(_encoder()(torch.from_numpy(mel_powers(samples))).numpy())
    return np.concatenate(embeddings)
