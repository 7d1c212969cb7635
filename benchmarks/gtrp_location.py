"""The recipe's head on a frozen encoder, cross-validated by place on the GTRP sample.

Takes the manifest that local/gtrp.py writes. Of ten folds, one is tested, the next picks the
epoch, and eight are trained on.
"""

import argparse
import copy
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from matplotlib.collections import LineCollection

from espnet_geo.backbones.loading import load_backbone
from espnet_geo.corpus.importing import import_corpus
from espnet_geo.corpus.options import CorpusOptions
from espnet_geo.geo.area import Area, read_boundary
from espnet_geo.geo.bounds import Bounds
from espnet_geo.geo.places import Place, centre, distances_km
from espnet_geo.hub import model_folder
from espnet_geo.nn.heads import HeadSettings
from espnet_geo.nn.heads.crh import Crh
from espnet_geo.recipe.config import load_config
from espnet_geo.reports.figures import COLOURS, GREY, figure, legend_keys
from espnet_geo.reports.maps import Map
from espnet_geo.training.encoder_cache import EncoderCache, by_speaker, encode_speakers, write_index
from espnet_geo.training.heads import CropSampler, train_head

FOLDS = 10


def cross_validate(cache: EncoderCache, work: Path, seed: int) -> tuple[list[Place], list[Place]]:
    """For each speaker, the head's guess and the centre of its fold's training places."""
    schedule, speakers = load_config("whisper").head, cache.speakers
    folds = np.random.default_rng(seed).permutation(len(speakers)) % FOLDS
    guesses, centres = {}, {}

    def stretches(chosen: np.ndarray) -> CropSampler:
        part = copy.copy(cache)
        part.speakers = [speakers[index] for index in np.flatnonzero(chosen)]
        return CropSampler(part, schedule, "cpu")

    for fold in range(FOLDS):
        test, dev = folds == fold, folds == (fold + 1) % FOLDS
        places = [speakers[index].place for index in np.flatnonzero(~test & ~dev)]
        bounds, checkpoint = Bounds.around(places), work / "checkpoint.pth"
        checkpoint.unlink(missing_ok=True)
        torch.manual_seed(seed)
        head = Crh(cache.width, HeadSettings())
        train_head(
            head, stretches(~test & ~dev), stretches(dev), bounds, schedule, seed, checkpoint
        )
        for index in np.flatnonzero(test):
            frames, count = (
                torch.tensor(cache.frames_of(speakers[index])[None]).float(),
                speakers[index].frames,
            )
            [guesses[index]] = bounds.unscale(head(frames, torch.tensor([count])).detach().numpy())
            centres[index] = centre(places)
    return [guesses[n] for n in sorted(guesses)], [centres[n] for n in sorted(centres)]


def draw(
    path: Path, title: str, true: dict[str, Place], guesses: Sequence[Place], outline: Area | None
) -> None:
    area = Map(list(true.values()), true, outline)
    starts, ends = area.xy(true.values()), area.xy(guesses)
    with figure([path], 6.5, 7.5) as drawn:
        axes = drawn.add_subplot(title=title)
        links = list(np.stack([starts.T, ends.T], axis=1))
        axes.add_collection(LineCollection(links, colors=GREY, linewidths=0.5))
        axes.scatter(starts[0], starts[1], 22, COLOURS[0], marker="D", linewidths=0, zorder=2)
        axes.scatter(ends[0], ends[1], 14, COLOURS[1], linewidths=0, zorder=2)
        area.draw(axes)
        keys = {"True place": ("D", COLOURS[0]), "Predicted from ten words": ("o", COLOURS[1])}
        axes.legend(*legend_keys(keys), loc="upper left")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--backbone", default="openai/whisper-small")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--boundary", type=Path, help="GeoJSON outlines for the map")
    args = parser.parse_args()
    utterances = import_corpus(args.manifest, args.work_dir / "audio", CorpusOptions()).utterances
    if not (stored := args.work_dir / f"{Path(args.backbone).name}.json").exists():
        backbone = load_backbone(model_folder(args.backbone))
        features = {u.id: backbone.features(speech) for u, speech in backbone.inputs(utterances)}
        arrays = {key: value.numpy() for key, value in features.items() if value is not None}
        speakers = by_speaker(u for u in utterances if u.id in arrays)
        encoded = encode_speakers(stored.with_suffix(".f16"), backbone, speakers, arrays)
        write_index(stored, backbone.width, encoded)
    cache, names = EncoderCache(stored), {u.known_place: u.speaker for u in utterances}
    true = {names[speaker.place]: speaker.place for speaker in cache.speakers}
    for seed in args.seeds:
        guesses, centres = cross_validate(cache, args.work_dir, seed)
        errors, plain = (distances_km(true.values(), places) for places in (guesses, centres))
        ours = f"mean {errors.mean():.1f} km, median {np.median(errors):.1f}"
        print(f"Seed {seed}: {ours}; the centre {plain.mean():.1f}", flush=True)
        title = f"GTRP sample, {len(true)} held-out places: mean error {errors.mean():.0f} km"
        outline = args.boundary and read_boundary(args.boundary)
        draw(args.work_dir / f"map{seed}.png", title, true, guesses, outline)


if __name__ == "__main__":
    main()
