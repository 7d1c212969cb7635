"""Stages 1 and 2: the corpus as Kaldi directories, and its split."""

import json
import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from espnet_geo.data import kaldi
from espnet_geo.data.choose_split import CLAIMS, HELD_OUT_BY, LEAST_PLACES, choose_split
from espnet_geo.data.corpus import import_corpus
from espnet_geo.data.demo import corpus as demo
from espnet_geo.data.join import join_turns
from espnet_geo.data.provenance import Provenance, read_provenance, summary
from espnet_geo.data.shorten import fits, speed_up_to
from espnet_geo.data.speech import archives_behind
from espnet_geo.data.split import hold_out_dev, split_speakers
from espnet_geo.data.text import DEFAULT_NORMALISER
from espnet_geo.data.trained import TrainedSpeech
from espnet_geo.data.utterance import Utterance
from espnet_geo.errors import InputError, Problems
from espnet_geo.files import write_text
from espnet_geo.geo.area import read_boundary
from espnet_geo.geo.bounds import Bounds
from espnet_geo.recipe.experiment import NOTE, Experiment
from espnet_geo.recipe.jobs import run_jobs
from espnet_geo.recipe.prepare import PROBLEMS
from espnet_geo.reports.corpus import DROPPED, REPORT, write_corpus_report, write_dropped

SYNTHETIC = "synthetic speech from espeak-ng, which says nothing about GCND or real dialects"

# Under this share for training, a run that is after a good model leaves the paper's split.
LEAST_TRAIN_SHARE = 0.5

log = logging.getLogger(__name__)


def gather(run: Experiment, source: Path, name: str) -> None:
    """Write the user's dialect speech, `all`, or another corpus of theirs."""
    folder, audio, options = run.data / name, run.audio(name), run.reading_of(name)
    corpus = import_corpus(source, audio, options, run.nj, name == "all", folder / PROBLEMS)
    _remove_unused(audio, corpus.utterances)
    write_dropped(folder / DROPPED, corpus.dropped)
    write_text(run.files_read(name), json.dumps({"files": sorted(map(str, corpus.files))}))
    layer = corpus.choices.get("layer")
    write_text(folder / NOTE, source.name + (f", layer {layer}" if layer else ""))
    _write(run, name, corpus.utterances, Provenance.of(corpus.choices, corpus.dropped))


def _remove_unused(folder: Path, utterances: Sequence[Utterance]) -> None:
    used = {u.audio for u in utterances} | archives_behind(u.features for u in utterances)
    for stale in set(filter(Path.is_file, folder.rglob("*"))) - used:
        stale.unlink()


def speak(run: Experiment, name: str) -> None:
    """Write synthetic dialect speech, `all`, or another synthetic corpus."""
    demo.require_espeak()
    size, seed, count = (
        run.config.demo,
        run.config.data_seed,
        run.config.composition.demo_recordings,
    )
    plans: dict[str, Callable[[], Iterable[demo.Recording]]] = {
        "all": lambda: demo.plan_dialects(size, seed),
        "standard": lambda: demo.plan_standard(size.standard_recordings, seed),
        "second": lambda: demo.plan_standard(count, seed, "sec"),
        "mixed": lambda: demo.plan_switching(size, count // 2, seed),
    }
    spoken = run_jobs(
        run,
        f"speak_{name}",
        lambda _, shard: (demo.speak(recording, run.audio(name)) for recording in shard),
        list(plans[name]()),
    )
    write_text(run.data / name / NOTE, SYNTHETIC if name == "all" else "synthetic speech")
    provenance = Provenance({"source": SYNTHETIC, "normaliser": DEFAULT_NORMALISER})
    _write(run, name, [utterance for recording in spoken for utterance in recording], provenance)


def split(run: Experiment) -> None:
    turns, provenance = kaldi.read_directory(run.data / "all"), read_provenance(run.data / "all")
    limit, fitted = run.config.max_seconds, run.config.fit_to_corpus
    if long := [turn.seconds for turn in turns if not fits(turn, limit, may_speed_up=fitted)]:
        reason = f"longer than max_seconds, {limit:g}"
        log.warning(f"  {len(long)} turns are {reason}, and are left out")
        provenance.dropped[reason] = len(long), sum(long)
        if not (turns := [turn for turn in turns if fits(turn, limit, may_speed_up=fitted)]):
            raise InputError(f"every turn is {reason}; cut the speech into shorter ones")
    records = map(TrainedSpeech.read, filter(None, (run.backbone, *run.baselines)))
    trained = {key for record in records for key in record.among(turns)}
    share = LEAST_TRAIN_SHARE if fitted else 0.0
    sets, units, rule = choose_split(
        turns, run.config.min_recordings, run.config.data_seed, trained, share
    )
    log.info(f"  {rule}")
    outline = read_boundary(run.boundary) if run.boundary else None
    if places := list({turn.place for turn in turns if turn.place}):
        _refuse_far_places(sets["train"], sets["dev"] + sets["test"])
        if outline and not outline.holds(places).any():
            raise InputError(
                f"{run.boundary}: holds none of the places; GeoJSON puts longitude first"
            )
    else:
        log.warning(
            "  The corpus has no coordinates, so it gets plain adapters and locates nobody. "
            "If you have them, give `lat` and `lon` columns, or a table with --places."
        )
    used = {turn.id for members in sets.values() for turn in members}
    if unused := [turn for turn in turns if turn.id not in used]:
        log.info(f"  {len(unused)} turns from regions that are too small to train on are not used")
        rule += " The rest of such a region, and what shares a speaker or place with it, is unused."
    if seconds := run.join_seconds:
        rule += f" Each speaker's turns are joined into utterances of about {seconds:g} s."
    if count := sum(not fits(turn, limit, may_speed_up=False) for turn in turns):
        rule += f" {count} turns a little over {limit:g} s are played faster, to fit."
    for name in sets:
        sets[name] = speed_up_to(sets[name], limit, run.audio("joined") / name)
        if seconds:
            sets[name], members = join_turns(
                sets[name], seconds, run.audio("joined") / name, run.nj, run.config.max_seconds
            )
            kaldi.write_table(run.data / name / "utt2turns", members)
        unit = {HELD_OUT_BY: units[name]} if name in units else {}
        _write(run, name, sets[name], Provenance(provenance.choices | unit))
    _remove_unused(run.audio("joined"), [u for members in sets.values() for u in members])
    rule += f" About the test set: {CLAIMS[units['test']]}"
    report = run.data / "report"
    write_corpus_report(
        report, sets | {"unused": unused}, provenance, f"../all/{DROPPED}", rule, outline
    )
    log.info(f"  the corpus report is {report / REPORT}")


def _refuse_far_places(train: Sequence[Utterance], others: Sequence[Utterance]) -> None:
    """Decoding would refuse such a place, but only after all the training."""
    if len(places := {u.known_place for u in train}) < LEAST_PLACES:
        return  # no adapter will read a place
    bounds, problems = Bounds.around(places), Problems()
    for place, utterance in {u.known_place: u for u in others}.items():
        with problems.at(utterance.where):
            bounds.check(place)
    problems.raise_if_any()


def split_standard(run: Experiment) -> None:
    utterances = kaldi.read_directory(run.data / "standard", with_places=False)
    provenance = Provenance(read_provenance(run.data / "standard").choices)
    for name, members in hold_out_dev(utterances, run.config.data_seed).items():
        _write(run, f"standard_{name}", members, provenance)


def split_variety(run: Experiment, name: str) -> None:
    said = kaldi.read_directory(run.data / name, with_places=False)
    fitting = [utterance for utterance in said if utterance.seconds <= run.config.max_seconds]
    if long := len(said) - len(fitting):
        log.warning(f"  {long} turns are longer than max_seconds, and are left out")
    sets = split_speakers(fitting, run.config.data_seed)
    if not all(sets.values()):
        raise InputError(f"--{name}_corpus needs three speakers who share no recording")
    provenance = Provenance(read_provenance(run.data / name).choices)
    for part, members in sets.items():
        _write(run, f"{name}_{part}", members, provenance)


def _write(
    run: Experiment, name: str, utterances: Sequence[Utterance], provenance: Provenance
) -> None:
    kaldi.write_directory(run.data / name, utterances)
    provenance.write(run.data / name)
    log.info(f"  {name}: {summary(utterances, provenance)}")
