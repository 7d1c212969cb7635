"""Stage 17: adapters trained on speech that is composed of two varieties, in COMPOSITION.md."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from espnet_geo.corpus.compose import draw_pairs
from espnet_geo.corpus.provenance import Provenance, read_provenance
from espnet_geo.corpus.split import split_speakers
from espnet_geo.errors import InputError
from espnet_geo.files import files_in
from espnet_geo.formats import kaldi
from espnet_geo.formats.utterance import SETS
from espnet_geo.recipe.adapting import adapting_step
from espnet_geo.recipe.budgets import write_curves
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.planning import model_with, speech_files, tables_in, write_provenance
from espnet_geo.recipe.stages.data import corpus_step, write_set
from espnet_geo.recipe.stages.features import first_backbone, tokens_in, write_features
from espnet_geo.recipe.systems import search_of
from espnet_geo.reports.document import Document
from espnet_geo.reports.table import Cell, ResultTable, interval_text, markdown_text
from espnet_geo.scoring.significance import bootstrap_interval
from espnet_geo.scoring.word_errors import UNITS, References, WordErrors
from espnet_geo.workflow import Job, Once, Step, map_shards

_SETS = {"mixed": "Mixed", "dialect": "Dialect", "second": "Second variety"}
_ALONE = {"dialect": "Dialect's own", "second": "Second variety's own"}

log = logging.getLogger(__name__)


def _varieties(run: Experiment) -> dict[str, Path | None]:
    """The further corpora. Only the demo has synthetic mixed speech."""
    if run.second_corpus and not run.mixed_corpus:
        return {"second": run.second_corpus}
    return {"second": run.second_corpus, "mixed": run.mixed_corpus}


def _features(run: Experiment, variety: str, part: str) -> Path:
    if variety == "dialect":
        return run.features / part
    return run.exp / "composition_features" / f"{variety}_{part}"


def _data_steps(run: Experiment) -> Iterator[Step]:
    demo = asdict(run.config.demo) | {"recordings": run.config.composition.demo_recordings}
    for name, source in _varieties(run).items():
        yield corpus_step(run, f"{name}_speech", name, source, demo)
        yield Step(
            f"{name}_split",
            partial(_split, run, name),
            settings={"seed": run.config.data_seed, "max_seconds": run.config.max_seconds},
            inputs=tables_in(run.data / name),
            folders=[run.data / f"{name}_{part}" for part in SETS],
        )
    features = [_features(run, name, part) for name in _varieties(run) for part in ("train", "dev")]
    sets = [run.data / folder.name for folder in features]
    yield Step(
        "composition_features",
        partial(_extract, run, features),
        settings={"folder": str(run.features)},
        inputs=[*model_with(run), *tables_in(*sets)],
        bulk_inputs=speech_files(*sets),
        folders=[features[0].parent],
    )


def plan(run: Experiment) -> Iterator[Step]:
    composition, folder = run.config.composition, run.exp / "composition"
    yield from _data_steps(run)
    # Each adapter's recorded variety, and its composed examples for each recorded one.
    recorded = "mixed" if "mixed" in _varieties(run) else "dialect"
    mixtures = {f"1_to_{n:g}": (recorded, n) for n in composition.composed_per_recorded}
    mixtures |= {name: (name, 0) for name in _ALONE}
    parts: dict[str, list[Path]] = {"none": []}
    for name, (variety, ratio) in mixtures.items():
        varieties = {"recorded": variety, "first": "dialect", "second": "second"}
        sources = {role: _features(run, own, "train") for role, own in varieties.items()}
        mixture = {role: str(path) for role, path in sources.items()} | {"ratio": ratio}
        options = run.config.adapter_options(composition.adapter) | {"mixture": mixture}
        features = [sources["first"], _features(run, variety, "dev"), *sources.values()]
        yield adapting_step(run, f"composed_{name}", options, False, features)
        parts[name] = [run.part(f"composed_{name}")]
    tested = [run.evaluated, *(run.data / f"{v}_{run.config.evaluate_on}" for v in _varieties(run))]
    for name, own in parts.items():
        yield Step(
            f"decode_composed_{name}",
            partial(_decode, run, own, folder / name),
            settings=search_of(run) | {"seed": run.config.data_seed},
            inputs=[*model_with(run), *own, *tables_in(*tested)],
            bulk_inputs=speech_files(*tested),
            folders=[folder / name],
        )
    yield Step(
        "score_composition",
        partial(_write_page, run, list(parts)),
        settings={"systems": list(parts)},
        inputs=[*run.note_files, *files_in(*(folder / name for name in parts))],
        folders=[run.exp / "composition_results"],
        reused=run.exp / "COMPOSITION.md",
    )


def _split(run: Experiment, name: str, _: Job) -> None:
    utterances = kaldi.read_directory(run.data / name, with_places=False)
    fitting = [utterance for utterance in utterances if utterance.seconds <= run.config.max_seconds]
    if long := len(utterances) - len(fitting):
        log.warning(f"  {long} turns are longer than max_seconds, and are left out")
    sets = split_speakers(fitting, run.config.data_seed)
    if not all(sets.values()):
        raise InputError(f"--{name}_corpus needs three speakers who share no recording")
    provenance = Provenance(read_provenance(run.data / name).choices)
    for part, members in sets.items():
        write_set(run, f"{name}_{part}", members, provenance)


def _extract(run: Experiment, features: Sequence[Path], job: Job) -> None:
    model = Once(partial(first_backbone, run))
    for folder in features:
        utterances = kaldi.read_directory(run.data / folder.name, with_places=False)
        write_features(job, folder, model, utterances)


def _decode(run: Experiment, parts: list[Path], folder: Path, job: Job) -> None:
    """Each set's folder gets its references too."""
    from espnet_geo.bundle import Bundle
    from espnet_geo.decoding.directory import decode_speech
    from espnet_geo.recipe.decoding import Decoder, assemble

    def load() -> Bundle:
        bundle = assemble(run, parts)
        for name in _varieties(run):
            bundle.backbone.allow_tokens(tokens_in(_features(run, name, "train")))
        return bundle

    def decode_pairs(_: int, keys: Sequence[str]) -> Iterable[Any]:
        read = decoder.bundle().backbone.inputs
        speech = ((k, np.concatenate([x for u in pairs[k] for _, x in read([u])])) for k in keys)
        return decode_speech(decoder.recognizer(), speech, None)

    decoder, sets = Decoder(job, load), {"dialect": kaldi.read_directory(run.evaluated)}
    for name in _varieties(run):
        sets[name] = kaldi.read_directory(run.data / f"{name}_{run.config.evaluate_on}", False)
    decoded = {name: decoder.decode(f"{job.step}_{name}", own) for name, own in sets.items()}
    if "mixed" not in sets:  # a fixed composed set then stands in
        both, count = sets["dialect"] + sets["second"], len(sets["dialect"])
        seconds = np.array([utterance.seconds for utterance in both])
        rng = np.random.default_rng(run.config.data_seed)
        drawn = draw_pairs(seconds, count, count, decoder.bundle().backbone.max_seconds, rng)
        pairs = {f"mixed{n:06d}": [both[index] for index in pair] for n, pair in enumerate(drawn)}
        decoded["mixed"] = dict(map_shards(job, f"{job.step}_mixed", decode_pairs, list(pairs)))
        sets["mixed"] = [
            replace(both[pair.min()], id=key, text=" ".join(u.text for u in pairs[key]))
            for key, pair in zip(pairs, drawn, strict=True)
        ]
    for name, utterances in sets.items():
        decoder.write(folder / name, decoded[name])
        kaldi.write_table(folder / name / "text", {u.id: u.text for u in utterances})
        kaldi.write_table(folder / name / "utt2spk", {u.id: u.speaker for u in utterances})


def _best_scoring(folders: list[Path], references: References) -> dict[str, str]:
    """Of several systems' hypotheses, the one with the highest score."""
    hyps = [references.hypotheses(folder / "text") for folder in folders]
    scores = [kaldi.Table(folder / "score") for folder in folders]
    return {
        key: hyps[int(np.argmax([float(own.get(key, "-inf")) for own in scores]))][key]
        for key in references.texts
    }


def _rates(references: References, hyps: Mapping[str, str], speakers: kaldi.Table) -> list[Cell]:
    who = np.unique([speakers[key] for key in references.texts], return_inverse=True)[1]
    cells: list[Cell] = []
    for name in UNITS:
        counts = [WordErrors.between(text, hyps[k], name) for k, text in references.texts.items()]
        cells.append(WordErrors.pooled(counts).wer)
        if name == "WER":
            columns = zip(*((count.errors, count.words) for count in counts), strict=True)
            errors, words = (np.bincount(who, column) for column in columns)
            cells.append(interval_text(bootstrap_interval(errors, words)))
    return cells


def _write_page(run: Experiment, systems: list[str], _: Job) -> None:
    folder, normaliser = run.exp / "composition", read_provenance(run.evaluated).normaliser
    titles = {"none": "None", **_ALONE}
    choices = {titles.get(n) or f"Shared, {n.replace('_to_', ':')}": [n] for n in systems}
    choices["Both own, the higher score"] = list(_ALONE)
    page = Document(run.exp / "COMPOSITION.md", run.exp / "composition_results")
    mixed = (
        "speech that was spoken with a switch"
        if "mixed" in _varieties(run)
        else "composed from the two held-out sets, as no --mixed_corpus was given. "
        "The recorded share of the training is then dialect alone"
    )
    page.say(
        f"# Composed speech in {markdown_text(run.name)}",
        markdown_text(run.note()),
        f"Ratios are of recorded to composed examples. The mixed set is {mixed}.\n"
        "Every adapter has the same number of updates, so the last row has twice the training.\n"
        "MER is the mixed error rate, which counts Han characters and other words.",
    )
    for name, title in _SETS.items():
        references = References(folder / "none" / name / "text", normaliser)
        speakers, rows = kaldi.Table(references.path.with_name("utt2spk")), []
        for label, own in choices.items():
            results = [folder / system / name / "1best_recog" for system in own]
            hyps = _best_scoring(results, references)
            rows.append([label, *_rates(references, hyps, speakers)])
        words = sum(len(text.split()) for text in references.texts.values())
        page.say(f"{title}: {words:,} words by {len(set(speakers.values()))} speakers.")
        page.table(name, ResultTable(["Adapter", "WER", "95% interval", "CER", "MER"], rows))
    single = {title: own[0] for title, own in choices.items() if len(own) == 1}
    write_curves(page, run, {f"composed_{name}": title for title, name in single.items()})
    write_provenance(run, page.folder)
    page.write()
