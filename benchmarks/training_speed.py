"""Training at the paper's size: GLoRIA beside ESPnet's own LoRA, and the head's stored frames.

ESPnet's LoRA needs `pip install loralib`.
"""

import argparse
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
from espnet_geo.nn.device import device_for
from espnet_geo.training.encoder_cache import EncoderCache, by_speaker, encode_speakers, write_index
from espnet_geo.training.heads import CropSampler, train_head
from espnet_geo.training.model import TrainedModel
from espnet_geo.training.schedule import HeadSchedule

FRAMES, TOKENS = 1000, 40


def step_of(model: torch.nn.Module, device: str, **batch: torch.Tensor) -> Callable[[], None]:
    model.to(device)
    optimizer = torch.optim.Adam([p for p in model.train().parameters() if p.requires_grad])

    def step() -> None:
        model(**{name: value.to(device, copy=True) for name, value in batch.items()})[0].backward()
        optimizer.step()
        optimizer.zero_grad()

    step()
    return step


def time_adapters(bundle: Bundle, device: str, utterances: int) -> None:
    assert bundle.adapters
    stock = copy.deepcopy(bundle.backbone.model)
    stock.frontend, targets = None, [path for path, _ in bundle.adapters.factors()]
    create_lora_adapter(stock, bundle.adapters.settings.rank, target_modules=targets)
    ours = TrainedModel(bundle.backbone, bundle.adapters, None, {})
    batch = {
        "speech": torch.randn(utterances, FRAMES, 80),
        "speech_lengths": torch.full((utterances,), FRAMES),
        "text": torch.randint(2, 4000, (utterances, TOKENS)),
        "text_lengths": torch.full((utterances,), TOKENS),
    }
    coords = torch.rand(utterances, 2)
    steps = step_of(stock, device, **batch), step_of(ours, device, **batch, coords=coords)
    times = [[*map(seconds_taken, steps)] for _ in range(5 if device == "cpu" else 25)]
    lora, gloria = map(median, zip(*times, strict=True))
    print(f"A step: ESPnet's LoRA {lora:.3f} s, GLoRIA {gloria:.3f} s, ratio {gloria / lora:.2f}")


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ngpu", type=int, choices=(0, 1), default=0)
    parser.add_argument("--batch_size", type=int, default=4, help="default: that of `paper`")
    args = parser.parse_args()
    time_adapters(bundle := random_bundle(), device_for(args.ngpu), args.batch_size)
    if not args.ngpu:
        with tempfile.TemporaryDirectory() as folder:
            time_head(bundle, Path(folder))


if __name__ == "__main__":
    main()
