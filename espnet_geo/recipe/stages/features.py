"""Stage 3: tokens, and the features that every epoch of training reads."""

import json
import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from espnet_geo.backbones.espnet.files import read_config
from espnet_geo.corpus.speech import archives_behind, store_features
from espnet_geo.errors import InputError
from espnet_geo.files import read_json, replacing, write_json, write_text
from espnet_geo.formats import kaldi
from espnet_geo.formats.utterance import Utterance
from espnet_geo.geo.bounds import Bounds
from espnet_geo.recipe.experiment import STANDARD_SETS, Experiment
from espnet_geo.recipe.planning import archives_in, speech_files, tables_in
from espnet_geo.workflow import Job, Once, Step, Where, map_shards

if TYPE_CHECKING:
    from espnet_geo.backbones.base import Backbone
    from espnet_geo.backbones.tokens import Tokens

MOST_UNKNOWN_SHARE = 0.15
_PLACED_SETS = ("train", "dev")

log = logging.getLogger(__name__)


def untrained_config(run: Experiment) -> Path:
    """The settings, with their tokens, of a backbone that is trained here."""
    return run.shared / "tokens" / "config.yaml"


def fitted_choices(run: Experiment) -> Path:
    """What a given backbone took from the corpus, such as its language."""
    return run.shared / "tokens" / "choices.json"


def bounds_file(run: Experiment) -> Path:
    return run.features / "bounds.json"


def coords_file(run: Experiment, name: str) -> Path:
    return run.features / name / "coords"


def plan(run: Experiment) -> Iterator[Step]:
    choices, folder = run.choices_for(run.backbone), run.shared / "tokens"
    if run.backbone:
        model, inputs, where = [*run.backbone.files], [*run.backbone.files], Where.CPU_JOB
        if names := run.backbone.family.fit_tables:
            inputs += tables_in(run.data / "train", names=names)
            where = Where.DEVICE_JOB
        work, outputs = partial(_fit_backbone, run), [fitted_choices(run)]
        yield Step("tokens", work, choices, inputs, [folder], outputs, where=where)
    else:
        settings = choices | {"tokens": asdict(run.config.tokens), "model": run.config.model}
        texts = [run.data / name / "text" for name in ("standard_train", "train")]
        work = partial(_train_tokens, run, texts)
        yield Step("tokens", work, settings, texts, [folder], where=Where.CPU_JOB)
        model = [untrained_config(run), *folder.glob("*.model")]
    sets = [run.data / name for name in run.training_sets]
    yield Step(
        "features",
        partial(_extract, run),
        settings={"folder": str(run.features)} | choices,
        inputs=[*model, *tables_in(*sets, names=(*kaldi.SPEECH_TABLES, "text"))],
        bulk_inputs=speech_files(*sets),
        folders=[],
        reused=run.features,
    )
    places = tables_in(run.data / "train", run.data / "dev", names=["utt2coords"])
    outputs = (
        [bounds_file(run), *map(partial(coords_file, run), _PLACED_SETS)] if run.has_places else []
    )
    yield Step(
        "coords", partial(_write_coords, run), {"places": run.has_places}, places, [], outputs
    )


def _fit_backbone(run: Experiment, job: Job) -> None:
    from espnet_geo.backbones.loading import load_backbone
    from espnet_geo.bundle_files import INDEX

    assert run.backbone
    backbone = load_backbone(run.backbone.folder, run.choices_for(run.backbone))
    train = kaldi.read_directory(run.data / "train")
    write_json(fitted_choices(run), choices := backbone.to(job.device).fit_to(train))
    is_bundle = any(path.name == INDEX for path in run.backbone.bundle_files)
    if is_bundle and choices and first_backbone(run).fingerprint != backbone.fingerprint:
        raise InputError(
            f"{run.backbone.name}: this corpus needs new {min(choices)}, which a bundle cannot "
            "take; write it out with `espnet-geo export`, and give that folder"
        )


def _train_tokens(run: Experiment, tables: Sequence[Path], _: Job) -> None:
    from espnet_geo.backbones.espnet.tokens import train_pieces
    from espnet_geo.backbones.loading import untrained

    pieces = untrained_config(run).with_name("bpe.model")
    texts = [text for table in tables for text in kaldi.read_texts(table).values()]
    token_list = train_pieces(texts, run.config.tokens.size, run.config.tokens.kind, pieces)
    tokens = {"token_type": "bpe", "bpemodel": str(pieces), "token_list": token_list}
    origin = "model, in the configuration"
    untrained(run.config.model | tokens, origin, run.choices_for(None)).save_config(pieces.parent)
    log.info(f"  {len(token_list)} tokens")


def first_backbone(run: Experiment) -> "Backbone":
    """The given one, or an untrained one with the same tokens and front end as will be trained."""
    from espnet_geo.backbones.loading import load_backbone, untrained

    if not run.backbone:
        return untrained(read_config(untrained_config(run)), untrained_config(run))
    choices = run.choices_for(run.backbone) | read_json(fitted_choices(run))
    return load_backbone(run.backbone.folder, choices)


def _extract(run: Experiment, job: Job) -> None:
    model = Once(partial(first_backbone, run))
    sets = {
        name: kaldi.read_directory(run.data / name, with_places=name not in STANDARD_SETS)
        for name in run.training_sets
    }
    # Speech that the model cannot take is refused here, not in a job's log or after training.
    for utterances in (*sets.values(), kaldi.read_directory(run.evaluated)):
        model().features(next(model().inputs(utterances))[1])
    for name, utterances in sets.items():
        write_features(job, run.features / name, model, utterances)


def _write_coords(run: Experiment, _: Job) -> None:
    for path in (bounds_file(run), *(coords_file(run, name) for name in _PLACED_SETS)):
        path.unlink(missing_ok=True)
    if not run.has_places:
        return
    bounds = Bounds.around(kaldi.places_in(run.data / "train"))
    write_text(bounds_file(run), json.dumps(asdict(bounds)))
    for name in _PLACED_SETS:
        utterances = kaldi.read_directory(run.data / name)
        coords = bounds.scale([utterance.known_place for utterance in utterances])
        lines = {u.id: f"{y} {x}" for u, (y, x) in zip(utterances, coords, strict=True)}
        kaldi.write_table(coords_file(run, name), lines)


def _check_unknown(
    name: str, spelling: "Tokens", ids: Mapping[str, list[int]], utterances: Sequence[Utterance]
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


def write_features(
    job: Job, folder: Path, model: "Once[Backbone]", utterances: list[Utterance]
) -> None:
    import torch

    name, spelling = folder.name, model().tokens
    ids = {utterance.id: spelling.encode(utterance.text) for utterance in utterances}
    _check_unknown(name, spelling, ids, utterances)

    def extract(number: int, shard: Sequence[Utterance]) -> Iterator[tuple[str, str, str] | None]:
        backbone, path = model(), folder / f"feats.{number}.ark"
        # Training goes by an archive's date, so an equal one stays.
        kept = replacing(path, unless_equal=True)
        with kept as scratch, scratch.open("wb") as ark, torch.inference_mode():
            for utterance, samples in backbone.inputs(shard):
                features = backbone.features(samples) if ids[utterance.id] else None
                if features is None:
                    yield None
                    continue
                entry = f"{path}:{store_features(ark, utterance.id, features.numpy())}"
                yield utterance.id, entry, ",".join(map(str, features.shape))

    stored = list(filter(None, map_shards(job, f"features_{name}", extract, utterances, "cpu")))
    if not stored:
        raise InputError(f"{name}: no utterance has both a text and enough audio")
    for stale in set(archives_in(folder)) - archives_behind(entry for _, entry, _ in stored):
        stale.unlink()
    kaldi.write_table(folder / "feats.scp", {key: entry for key, entry, _ in stored})
    kaldi.write_table(folder / "speech_shape", {key: shape for key, _, shape in stored})
    texts = {key: " ".join(map(str, ids[key])) for key, *_ in stored}
    kaldi.write_table(folder / "text_int", texts)
    if dropped := len(utterances) - len(stored):
        log.warning(f"{name}: {dropped} utterances with no text or too little audio are left out")


def tokens_in(features: Path) -> set[int]:
    texts = kaldi.Table(features / "text_int").values()
    return {int(token) for text in texts for token in text.split()}
