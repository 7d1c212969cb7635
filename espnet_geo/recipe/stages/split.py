"""Stage 2: train, dev and test, with each speaker's turns joined."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from espnet_geo.corpus.choose_split import CLAIMS, HELD_OUT_BY, LEAST_PLACES, choose_split
from espnet_geo.corpus.join import join_turns
from espnet_geo.corpus.provenance import Provenance, read_provenance
from espnet_geo.corpus.report import DROPPED, REPORT, write_corpus_report
from espnet_geo.corpus.shorten import fits, speed_up_to
from espnet_geo.corpus.sources import UNTRANSCRIBED_DIR
from espnet_geo.corpus.split import Unit, apart_from, hold_out_dev
from espnet_geo.corpus.trained import TRAINED_SPEECH, TrainedSpeech
from espnet_geo.errors import InputError, Problems
from espnet_geo.formats import kaldi
from espnet_geo.formats.utterance import SETS, Utterance
from espnet_geo.geo.area import read_boundary
from espnet_geo.geo.bounds import Bounds
from espnet_geo.recipe.config import Section
from espnet_geo.recipe.excerpts import excerpts
from espnet_geo.recipe.experiment import STANDARD_SETS, Experiment
from espnet_geo.recipe.planning import speech_files, tables_in
from espnet_geo.recipe.stages.data import audio_folder, remove_unused, write_set
from espnet_geo.workflow import Job, Step, Where

# Under this share for training, a run that is after a good model leaves the paper's split.
LEAST_TRAIN_SHARE = 0.5

log = logging.getLogger(__name__)


def plan(run: Experiment) -> Iterator[Step]:
    config = run.config
    # Kaldi directories that come split are kept utterance for utterance.
    join_seconds = 0 if run.corpus and kaldi.split_folders(run.corpus) else config.join_seconds
    settings: Section = {"seed": config.data_seed, "min_recordings": config.min_recordings}
    settings |= {"join_seconds": join_seconds, "max_seconds": config.max_seconds}
    if config.fit_to_corpus:
        settings["fit_to_corpus"] = True
    trained = list(filter(Path.is_file, (model.folder / TRAINED_SPEECH for model in run.models)))
    if run.standard_corpus:
        trained += tables_in(run.data / "standard", names=kaldi.SPEECH_TABLES)
    sources = [
        run.data / "all",
        *filter(kaldi.is_directory, [run.data / "all" / UNTRANSCRIBED_DIR]),
    ]
    yield Step(
        "split",
        partial(_split, run, join_seconds),
        settings,
        inputs=[*tables_in(*sources), *filter(None, [run.boundary]), *trained],
        folders=[run.data / "report", *(run.data / name for name in (*SETS, UNTRANSCRIBED_DIR))],
        reused=audio_folder(run, "joined"),
        bulk_inputs=speech_files(*sources),
        where=Where.CPU_JOB,
    )
    if not run.backbone:
        work, folders = partial(_split_standard, run), [run.data / name for name in STANDARD_SETS]
        inputs = tables_in(run.data / "standard")
        yield Step("standard_split", work, {"seed": config.data_seed}, inputs, folders)


def _split(run: Experiment, join_seconds: float, job: Job) -> None:
    turns, provenance = kaldi.read_directory(run.data / "all"), read_provenance(run.data / "all")
    limit, fitted = run.config.max_seconds, run.config.fit_to_corpus
    if not (has_text := any(turn.text for turn in turns)):
        turns = _for_a_locator(run, turns, job)
    if long := [turn.seconds for turn in turns if not fits(turn, limit, may_speed_up=fitted)]:
        reason = f"longer than max_seconds, {limit:g}"
        log.warning(f"  {len(long)} turns are {reason}, and are left out")
        provenance.dropped[reason] = len(long), sum(long)
        if not (turns := [turn for turn in turns if fits(turn, limit, may_speed_up=fitted)]):
            raise InputError(f"every turn is {reason}; cut the speech into shorter ones")
    records = [TrainedSpeech.read(model.folder) for model in run.models]
    if run.standard_corpus:
        standard = kaldi.read_directory(run.data / "standard", with_places=False)
        records.append(TrainedSpeech().adding(standard))
    trained = {key for record in records for key in record.among(turns)}
    share = LEAST_TRAIN_SHARE if fitted else 0.0
    if not has_text:
        share = 1.0  # a locator should know every region
    least, seed = run.config.min_recordings, run.config.data_seed
    sets, units, rule = choose_split(turns, least, seed, trained, share)
    log.info(f"  {rule}")
    outline = read_boundary(run.boundary) if run.boundary else None
    if places := list({turn.place for turn in turns if turn.place}):
        _refuse_far_places(sets["train"] if has_text else [], sets["dev"] + sets["test"])
        if outline and not outline.holds(places).any():
            raise InputError(
                f"{run.boundary}: holds none of the places; GeoJSON puts longitude first"
            )
    else:
        log.warning(
            "  The corpus has no coordinates, so it gets plain adapters and locates nobody. "
            "If you have them, give `lat` and `lon`, towns under `place`, or a table with --places."
        )
    used = {turn.id for members in sets.values() for turn in members}
    if unused := [turn for turn in turns if turn.id not in used]:
        log.info(f"  {len(unused)} turns from regions that are too small to train on are not used")
        rule += " The rest of such a region, and what shares a speaker or place with it, is unused."
    if join_seconds:
        rule += f" Each speaker's turns are joined into utterances of about {join_seconds:g} s."
    if count := sum(not fits(turn, limit, may_speed_up=False) for turn in turns):
        rule += f" {count} turns a little over {limit:g} s are played faster, to fit."
    audio = audio_folder(run, "joined")
    for name in sets:
        sets[name] = speed_up_to(sets[name], limit, audio / name)
        if join_seconds:
            sets[name], members = join_turns(sets[name], join_seconds, audio / name, job.nj, limit)
            kaldi.write_table(run.data / name / "utt2turns", members)
        unit = {HELD_OUT_BY: units[name]} if name in units else {}
        write_set(run, name, sets[name], Provenance(provenance.choices | unit))
    untranscribed = _write_untranscribed(run, sets, units, join_seconds, job)
    remove_unused(audio, [u for members in (*sets.values(), untranscribed) for u in members])
    rule += f" About the test set: {CLAIMS[units['test']]}"
    report = run.data / "report"
    sets["unused"] = unused
    write_corpus_report(report, sets, provenance, f"../all/{DROPPED}", rule, outline)
    log.info(f"  the corpus report is {report / REPORT}")


def _for_a_locator(run: Experiment, turns: Sequence[Utterance], job: Job) -> list[Utterance]:
    if not run.backbone:
        raise InputError("the corpus has no text to train a backbone on; give one with --backbone")
    log.info("  The corpus has no text, so it trains only a locator.")
    if not (found := excerpts(turns, run.config.max_seconds, job.nj)):
        raise InputError("no speech was found in the corpus's recordings")
    if silent := sorted({turn.speaker for turn in turns} - {turn.speaker for turn in found}):
        log.warning(f"  No speech was found of {len(silent)} speakers, such as {silent[0]}.")
    return found


def _write_untranscribed(
    run: Experiment,
    sets: Mapping[str, Sequence[Utterance]],
    units: Mapping[str, Unit],
    join_seconds: float,
    job: Job,
) -> list[Utterance]:
    """What the heads may learn from, besides the training set."""
    if not kaldi.is_directory(source := run.data / "all" / UNTRANSCRIBED_DIR):
        return []
    turns = everything = kaldi.read_directory(source)
    for name, unit in units.items():
        turns = apart_from(turns, sets[name], unit)
    if count := len(everything) - len(turns):
        log.info(f"  {count} untranscribed turns are too like dev or test speech, and are not used")
    turns, limit = excerpts(turns, run.config.max_seconds, job.nj), run.config.max_seconds
    if turns and join_seconds:
        audio = audio_folder(run, "joined") / UNTRANSCRIBED_DIR
        turns, _ = join_turns(turns, join_seconds, audio, job.nj, limit)
    if turns:
        write_set(run, UNTRANSCRIBED_DIR, turns, Provenance())
    return turns


def _refuse_far_places(train: Sequence[Utterance], others: Sequence[Utterance]) -> None:
    """Decoding would refuse such a place, but only after all the training."""
    if len(places := {u.known_place for u in train}) < LEAST_PLACES:
        return  # no adapter will read a place
    bounds, problems = Bounds.around(places), Problems()
    for place, utterance in {u.known_place: u for u in others}.items():
        with problems.at(utterance.where):
            bounds.check(place)
    problems.raise_if_any()


def _split_standard(run: Experiment, _: Job) -> None:
    utterances = kaldi.read_directory(run.data / "standard", with_places=False)
    provenance = Provenance(read_provenance(run.data / "standard").choices)
    for name, members in hold_out_dev(utterances, run.config.data_seed).items():
        write_set(run, f"standard_{name}", members, provenance)
