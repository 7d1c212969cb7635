"""Stages 1 and 2: the corpus as Kaldi directories, and its split."""

import logging
from collections.abc import Sequence
from pathlib import Path

from espnet_geo.data import kaldi
from espnet_geo.data.corpus import import_corpus, own_split
from espnet_geo.data.demo import corpus as demo
from espnet_geo.data.split import SETS, hold_out_dev, refuse_leaks, split_corpus
from espnet_geo.data.utterance import Utterance
from espnet_geo.errors import Problems
from espnet_geo.files import write_text
from espnet_geo.geo.bounds import Bounds
from espnet_geo.recipe.experiment import NOTE, Experiment
from espnet_geo.recipe.jobs import run_jobs

SYNTHETIC = "synthetic speech from espeak-ng, which says nothing about GCND or real dialects"

log = logging.getLogger(__name__)


def gather(run: Experiment, source: Path | None, name: str) -> None:
    """Write the dialect speech, `all`, or the `standard` speech."""
    audio, dialect = run.data / "audio" / name, name == "all"
    if source:
        utterances = import_corpus(source, audio, with_places=dialect)
        note = source.name
        if dialect and (folders := own_split(source)):
            sets = {
                u.id: part for part, folder in folders.items() for u in kaldi.read_directory(folder)
            }
            kaldi.write_table(run.data / name / "utt2set", sets)
    else:
        note = SYNTHETIC if dialect else "synthetic speech"
        demo.require_espeak()
        audio.mkdir(parents=True)
        plan = demo.plan_dialects if dialect else demo.plan_standard
        recordings = list(plan(run.config.demo, run.config.seed))
        spoken = run_jobs(
            lambda _, shard: (demo.speak(recording, audio) for recording in shard),
            recordings,
            run.nj,
            run.logs / f"speak_{name}",
        )
        utterances = [utterance for recording in spoken for utterance in recording]
    write_text(run.data / name / NOTE, note)
    _write(run, name, utterances)


def split(run: Experiment) -> None:
    utterances = kaldi.read_directory(run.data / "all")
    if (own := run.data / "all" / "utt2set").exists():
        log.info("  keeping the corpus's own split")
        chosen = kaldi.read_texts(own)
        sets = {name: [u for u in utterances if chosen.get(u.id) == name] for name in SETS}
    else:
        sets = split_corpus(utterances, run.config.min_recordings, run.config.seed)
    refuse_leaks(sets)
    # Decoding would refuse such a place, but only after all the training.
    bounds, problems = Bounds.around({u.known_place for u in sets["train"]}), Problems()
    for place, utterance in {u.known_place: u for u in sets["dev"] + sets["test"]}.items():
        with problems.at(utterance.where):
            bounds.check(place)
    problems.raise_if_any()
    for name, members in sets.items():
        _write(run, name, members)
    if unused := len(utterances) - sum(map(len, sets.values())):
        log.info(f"  {unused} utterances from regions that are too small to train on are not used")


def split_standard(run: Experiment) -> None:
    utterances = kaldi.read_directory(run.data / "standard", with_places=False)
    for name, members in hold_out_dev(utterances, run.config.seed).items():
        _write(run, f"standard_{name}", members)


def _write(run: Experiment, name: str, utterances: Sequence[Utterance]) -> None:
    kaldi.write_directory(run.data / name, utterances)
    hours = sum((u.end or 0) - u.start for u in utterances) / 3600
    speakers, places = {u.speaker for u in utterances}, {u.place for u in utterances if u.place}
    log.info(
        f"  {name}: {hours:.2f} h, {len(utterances)} utterances, "
        f"{len(speakers)} speakers, {len(places)} places"
    )
