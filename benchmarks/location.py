"""The ridge head on real speech, in ten folds by place. All its choices are made inside the folds.

Takes a corpus as `run` does. With `--others`, each speaker is one file, which goes through `locate`
as do the clips in those folders, and the speakers' own in the telephone band.
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import espnet_geo
from benchmarks.fillets import write_poor_tape
from espnet_geo.bundle import Bundle
from espnet_geo.corpus.importing import import_corpus
from espnet_geo.corpus.options import CorpusOptions
from espnet_geo.corpus.split import inseparable_groups
from espnet_geo.decoding.locator import NOWHERE, Location, Locator
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.geo.places import Place, distance_km
from espnet_geo.nn.heads import RIDGE
from espnet_geo.nn.heads.base import PooledStats
from espnet_geo.reports.table import Cell, ResultTable
from espnet_geo.scoring.places import best_centre
from espnet_geo.training.encoder_cache import by_speaker
from espnet_geo.training.ridge import HeardSpeaker, candidate_blocks, fit_ridge, hear_speaker

FOLDS = 10
Found = list[tuple[Place | None, Location]]  # with the true place


def folds(
    bare: Bundle, speakers: Sequence[HeardSpeaker], seed: int
) -> Iterator[tuple[Bundle, list[int]]]:
    """Each fold's locator, and the speakers whom it has not heard."""
    fold_of = np.random.default_rng(seed).permutation(1 + max(s.group for s in speakers)) % FOLDS
    for fold in range(FOLDS):
        train = [speaker for speaker in speakers if fold_of[speaker.group] != fold]
        head, _ = fit_ridge(train, candidate_blocks(bare.backbone))
        held_out = [n for n, speaker in enumerate(speakers) if fold_of[speaker.group] == fold]
        yield replace(bare, heads={RIDGE: head}), held_out


@torch.inference_mode()
def from_stats(bundle: Bundle, speaker: HeardSpeaker) -> Location:
    """Saves encoding each speaker again for each seed."""
    blocks, (means, weights, frames) = candidate_blocks(bundle.backbone), speaker.stats.row(0)
    read = [blocks.index(block) for block in bundle.heads[RIDGE].settings.blocks]
    read += [len(blocks) + position for position in read]
    stats = PooledStats(means[:, read], weights[:, read], frames)
    return Locator(bundle, RIDGE).from_stats({RIDGE: stats})[0]


def from_files(bundle: Bundle, files: Sequence[Path]) -> list[Location]:
    """Of the one who speaks most in each."""
    with tempfile.TemporaryDirectory() as work:
        batch = espnet_geo.locate(files, Recognizer(bundle), work)
    rows = (interview.places[0] for interview in batch.interviews)
    return [Location(row.place, row.radius_km) if row.place else NOWHERE for row in rows]


def summary(title: str, found: Found) -> list[Cell]:
    placed = [(true, own) for true, own in found if own.place]
    row: list[Cell] = [title, len(found), 100 * (1 - len(placed) / len(found))]
    errors = np.array([distance_km(true, own.place) for true, own in placed if true and own.place])
    if not len(errors):
        return [*row, None, None, None, None]
    radii = np.array([own.radius_km for _, own in placed], float)
    figures = errors.mean(), np.median(errors), np.median(radii), 100 * np.mean(errors <= radii)
    return [*row, *map(float, figures)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--backbone", default="openai/whisper-small")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--others", type=Path, nargs="+", default=[], help="with the first seed")
    args = parser.parse_args()
    args.work_dir.mkdir(parents=True, exist_ok=True)
    utterances = import_corpus(args.corpus, args.work_dir / "audio", CorpusOptions()).utterances
    bare, speakers, files = espnet_geo.load(args.backbone, dtype=args.dtype).bundle, [], []
    for number, group in enumerate(inseparable_groups(utterances)):
        for own in by_speaker(group):
            if stats := hear_speaker(bare.backbone, own):
                speakers.append(HeardSpeaker(own[0].known_place, number, stats))
                files.append(Path(str(own[0].audio)))
    middle, rows = best_centre({speaker.place for speaker in speakers}), []
    centre_km = np.mean([distance_km(speaker.place, middle) for speaker in speakers])
    print(f"Always guessing the centre errs by {centre_km:.0f} km")
    for seed in args.seeds:
        found: dict[str, Found] = {}
        for fold, (bundle, held_out) in enumerate(folds(bare, speakers, seed)):
            true = [speakers[n].place for n in held_out]
            results = {f"Seed {seed}": [from_stats(bundle, speakers[n]) for n in held_out]}
            if args.others and seed == args.seeds[0]:
                own_files = [files[n] for n in held_out]
                narrow = [
                    write_poor_tape(path, args.work_dir / path.name, 100) for path in own_files
                ]
                results["Through `locate`"] = from_files(bundle, own_files)
                results["Telephone band"] = from_files(bundle, narrow)
                for folder in args.others:
                    others = from_files(bundle, sorted(folder.iterdir())[fold::FOLDS])
                    found.setdefault(folder.name, []).extend((None, own) for own in others)
            for title, locations in results.items():
                found.setdefault(title, []).extend(zip(true, locations, strict=True))
        rows += [summary(title, own) for title, own in found.items()]
    header = ["Speech", "Clips", "Unfamiliar %", "Mean km", "Median km", "Median radius", "Held %"]
    print(ResultTable(header, rows).markdown())


if __name__ == "__main__":
    main()
