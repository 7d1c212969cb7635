"""Training at the paper's size: GLoRIA beside ESPnet's own LoRA, and the head's stored frames.

ESPnet's LoRA needs `pip install loralib`.
"""

import copy
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import torch
from espnet2.layers.create_adapter_fn import create_lora_adapter

from benchmarks.measure import seconds_taken
from benchmarks.paper_size import random_bundle
from espnet_geo.backbones.base import Backbone
from espnet_geo.bundle import Bundle
from espnet_geo.formats.utterance import Utterance
from espnet_geo.geo.places import Place
from espnet_geo.training.encoder_cache import EncoderCache, by_speaker, encode_speakers, write_index
from espnet_geo.training.heads import CropSampler, train_head
from espnet_geo.training.model import TrainedModel
from espnet_geo.training.schedule import HeadSchedule

UTTERANCES, FRAMES, TOKENS = 4, 1000, 40  # a batch of conf/paper.yaml


def step_of(model: torch.nn.Module, **batch: torch.Tensor) -> Callable[[], None]:
    optimizer = torch.optim.Adam([p for p in model.train().parameters() if p.requires_grad])

    def step() -> None:
        model(**{name: value.clone() for name, value in batch.items()})[0].backward()
        optimizer.step()
        optimizer.zero_grad()

    step()
    return step


def time_adapters(bundle: Bundle) -> None:
    assert bundle.adapters
    stock = copy.deepcopy(bundle.backbone.model)
    stock.frontend, targets = None, [path for path, _ in bundle.adapters.factors()]
    create_lora_adapter(stock, bundle.adapters.settings.rank, target_modules=targets)
    ours = TrainedModel(bundle.backbone, bundle.adapters, None, {})
    batch = {
        "speech": torch.randn(UTTERANCES, FRAMES, 80),
        "speech_lengths": torch.full((UTTERANCES,), FRAMES),
        "text": torch.randint(2, 4000, (UTTERANCES, TOKENS)),
        "text_lengths": torch.full((UTTERANCES,), TOKENS),
    }
    steps = step_of(stock, **batch), step_of(ours, **batch, coords=torch.rand(UTTERANCES, 2))
    times = [[*map(seconds_taken, steps)] for _ in range(5)]
    lora, gloria = map(median, zip(*times, strict=True))
    print(f"A step: ESPnet's LoRA {lora:.2f} s, GLoRIA {gloria:.2f} s, ratio {gloria / lora:.2f}")


def encode(backbone: Backbone, path: Path) -> None:
    """Eight minutes of speech."""
    utterances = [
        Utterance(str(n), "", None, speaker=str(n // 6), place=Place(51, 3 + n // 6 / 4))
        for n in range(48)
    ]
    features = {
        u.id: np.random.default_rng(0).standard_normal((FRAMES, 80), "f") for u in utterances
    }
    encoded = encode_speakers(path.with_suffix(".f16"), backbone, by_speaker(utterances), features)
    write_index(path, backbone.width, encoded)


def time_head(bundle: Bundle, folder: Path) -> None:
    assert bundle.bounds
    bundle.backbone.model.eval()
    encoding = seconds_taken(lambda: encode(bundle.backbone, folder / "cache.json"))
    schedule = HeadSchedule(max_epoch=50, batch_size=8, warmup_steps=10)
    stretches = CropSampler(EncoderCache(folder / "cache.json"), schedule, "cpu")
    sets = (bundle.heads["crh"], stretches, stretches, bundle.bounds)
    epochs = seconds_taken(lambda: train_head(*sets, schedule, 0, folder / "checkpoint.pth"))
    print(f"The head: encoding once {encoding:.1f} s, 50 epochs with validation {epochs:.1f} s")
    print(
        f"Encoding in each would take {(50 * encoding + epochs) / (encoding + epochs):.0f}x as long"
    )


def main() -> None:
    time_adapters(bundle := random_bundle())
    with tempfile.TemporaryDirectory() as folder:
        time_head(bundle, Path(folder))


if __name__ == "__main__":
    main()
