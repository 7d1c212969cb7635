"""Stage 3: tokens, and the features that every epoch of training reads."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path

import torch

from espnet_geo.backbones.base import Backbone, Tokens
from espnet_geo.backbones.loading import load_backbone, untrained
from espnet_geo.backbones.model_files import read_config
from espnet_geo.backbones.tokens import train_pieces
from espnet_geo.data import kaldi
from espnet_geo.data.speech import store_features
from espnet_geo.data.utterance import Utterance
from espnet_geo.errors import InputError
from espnet_geo.files import read_json, replacing, write_json, write_text
from espnet_geo.geo.bounds import Bounds
from espnet_geo.nn.device import cores_shared_by
from espnet_geo.recipe.experiment import STANDARD_SETS, Experiment
from espnet_geo.recipe.jobs import Once, run_jobs

LANGUAGE_UTTERANCES = 8
MOST_UNKNOWN_SHARE = 0.15

log = logging.getLogger(__name__)


def _find_language(run: Experiment, backbone: Backbone) -> dict[str, str]:
    """One language for the whole corpus, where the backbone would guess for each utterance."""
    if not backbone.detects_language:
        return {}
    train, probs = kaldi.read_directory(run.data / "train"), defaultdict[str, float](float)
    sample = train[:: -(-len(train) // LANGUAGE_UTTERANCES)]
    for _, speech in backbone.to(run.device).inputs(sample):
        if (features := backbone.features(speech)) is not None:
            for code, prob in backbone.language_probs(features).items():
                probs[code] += prob / len(sample)
    if not probs:
        raise InputError("the turns are too short to tell their language; give --language")
    language = max(probs, key=probs.__getitem__)
    log.info(f"  Language: {language} ({probs[language]:.0%}). If that is wrong, give --language.")
    return {"language": language}


def make_tokens(run: Experiment) -> None:
    backbone: Backbone
    if run.backbone:
        backbone = load_backbone(run.backbone, run.choices)
        write_json(run.language_file, _find_language(run, backbone))
        log.info("  keeping the backbone's own tokens")
    else:
        pieces = run.untrained_config.with_name("bpe.model")
        tables = [
            kaldi.read_texts(run.data / name / "text") for name in ("standard_train", "train")
        ]
        texts = [text for table in tables for text in table.values()]
        token_list = train_pieces(texts, run.config.tokens.size, run.config.tokens.kind, pieces)
        tokens = {"token_type": "bpe", "bpemodel": str(pieces), "token_list": token_list}
        origin = "model, in the configuration"
        backbone = fresh = untrained(run.config.model | tokens, origin, run.choices)
        fresh.save_config(run.untrained_config.parent)
    log.info(f"  {backbone.vocabulary.size} tokens")


def first_backbone(run: Experiment) -> Backbone:
    """The given one, or an untrained one with the same tokens and front end as will be trained."""
    if run.backbone:
        return load_backbone(run.backbone, run.choices | read_json(run.language_file))
    return untrained(read_config(run.untrained_config), run.untrained_config)


def make_features(run: Experiment) -> None:
    backbone = (model := Once(partial(first_backbone, run)))()
    sets = {
        name: kaldi.read_directory(run.data / name, with_places=name not in STANDARD_SETS)
        for name in run.training_sets
    }
    # Speech that the model cannot take is refused here, not in a job's log or after training.
    for said in (*sets.values(), kaldi.read_directory(run.evaluated)):
        backbone.features(next(backbone.inputs(said))[1])
    bounds = Bounds.around({u.known_place for u in sets["train"]}) if run.has_places else None
    if bounds:
        write_text(run.bounds_file, json.dumps(asdict(bounds)))
    for name, utterances in sets.items():
        _store(run, run.features / name, model, utterances)
        if bounds and name not in STANDARD_SETS:
            coords = bounds.scale([utterance.known_place for utterance in utterances])
            lines = {u.id: f"{y} {x}" for u, (y, x) in zip(utterances, coords, strict=True)}
            kaldi.write_table(run.features / name / "coords", lines)


def make_more_features(run: Experiment, sets: list[str], folder: str) -> None:
    model = Once(partial(first_backbone, run))
    for name in sets:
        utterances = kaldi.read_directory(run.data / name, with_places=False)
        _store(run, (run.features / folder / name).resolve(), model, utterances)


def _check_unknown(
    name: str, spelling: Tokens, ids: Mapping[str, list[int]], utterances: Sequence[Utterance]
) -> None:
    tokens = [token for text in ids.values() for token in text]
    share = tokens.count(spelling.unknown_id) / max(1, len(tokens))
    log.info(f"  {name}: {share:.2%} of the tokens are unknown")
    if share > MOST_UNKNOWN_SHARE:
        words = Counter(word for u in utterances for word in u.text.split())
        unspelt = (w for w, _ in words.most_common() if spelling.unknown_id in spelling.encode(w))
        raise InputError(
            f"{name}: {share:.0%} of the text's tokens are unknown to the backbone, as in "
            f"{', '.join(islice(unspelt, 5))}; respell the text, or use Whisper, which spells any"
        )


def _store(
    run: Experiment, folder: Path, model: Once[Backbone], utterances: list[Utterance]
) -> None:
    name, spelling = folder.name, model().tokens
    ids = {utterance.id: spelling.encode(utterance.text) for utterance in utterances}
    _check_unknown(name, spelling, ids, utterances)

    def extract(job: int, shard: Sequence[Utterance]) -> Iterator[tuple[str, str, str] | None]:
        backbone, path = model(), folder / f"feats.{job}.ark"
        with replacing(path) as scratch, scratch.open("wb") as ark, torch.inference_mode():
            for utterance, samples in backbone.inputs(shard):
                features = backbone.features(samples) if ids[utterance.id] else None
                if features is None:
                    yield None
                    continue
                entry = f"{path}:{store_features(ark, utterance.id, features.numpy())}"
                yield utterance.id, entry, ",".join(map(str, features.shape))

    with cores_shared_by(run.nj):
        stored = list(filter(None, run_jobs(run, f"features_{name}", extract, utterances)))
    if not stored:
        raise InputError(f"{run.data / name}: no utterance has both a text and enough audio")
    kaldi.write_table(folder / "feats.scp", {key: entry for key, entry, _ in stored})
    kaldi.write_table(folder / "speech_shape", {key: shape for key, _, shape in stored})
    kaldi.write_table(
        folder / "text_int", {key: " ".join(map(str, ids[key])) for key, *_ in stored}
    )
    if dropped := len(utterances) - len(stored):
        log.warning(f"{name}: {dropped} utterances with no text or too little audio are left out")
