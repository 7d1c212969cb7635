"""Stage 1: the corpus as a Kaldi directory, read from the user's files or synthesised."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from espnet_geo.corpus.demo import synthesis
from espnet_geo.corpus.importing import import_corpus
from espnet_geo.corpus.options import CorpusOptions
from espnet_geo.corpus.prepare import PROBLEMS
from espnet_geo.corpus.provenance import Provenance, summary
from espnet_geo.corpus.report import DROPPED, write_dropped
from espnet_geo.corpus.sources import UNTRANSCRIBED_DIR, CorpusFiles
from espnet_geo.corpus.speech import archives_behind
from espnet_geo.files import files_in, write_text
from espnet_geo.formats import kaldi
from espnet_geo.formats.utterance import Utterance
from espnet_geo.recipe.config import Section
from espnet_geo.recipe.experiment import NOTE, Experiment
from espnet_geo.workflow import Job, Step, Where, map_shards

SYNTHETIC = "synthetic speech from espeak-ng, which says nothing about GCND or real dialects"
FILES_READ = "files_read.json"

log = logging.getLogger(__name__)


def plan(run: Experiment) -> Iterator[Step]:
    demo = asdict(run.config.demo)
    yield corpus_step(run, "corpus", "all", run.corpus, demo)
    if not run.backbone:
        yield corpus_step(run, "standard_speech", "standard", run.standard_corpus, demo)


def audio_folder(run: Experiment, name: str) -> Path:
    """Where the converted, synthetic or joined audio of a data directory goes."""
    return run.data / "audio" / name


def corpus_step(run: Experiment, title: str, name: str, source: Path | None, demo: Section) -> Step:
    """Read a corpus into `data/NAME/name`, or without one synthesise it at the size in `demo`."""
    # wav.scp holds absolute paths, so a moved work folder needs a new one.
    settings: Section = {"folder": str(run.data)}
    if not source:
        settings["source"] = demo | {"seed": run.config.data_seed}
        folders = [run.data / name, audio_folder(run, name)]
        return Step(title, partial(_synthesise, run, name), settings, [], folders)
    # Other corpora share only the normaliser.
    options = run.reading if name == "all" else CorpusOptions(normaliser=run.reading.normaliser)
    found = CorpusFiles.find(source, options)
    flags = {flag: str(value) for flag, value in vars(options).items() if value}
    return Step(
        title,
        partial(_read, run, source, name, options),
        settings=settings | {"source": str(source)} | flags,
        inputs=found.tables,
        folders=[run.data / name],
        bulk_inputs=(p for p in found.searched(options) if not p.is_relative_to(run.data.parent)),
        files_read=run.data / name / FILES_READ,
        reused=audio_folder(run, name),
        where=Where.CPU_JOB,
    )


def _read(run: Experiment, source: Path, name: str, options: CorpusOptions, job: Job) -> None:
    """Write the user's dialect speech, `all`, or another corpus of theirs."""
    folder, audio = run.data / name, audio_folder(run, name)
    corpus = import_corpus(source, audio, options, job.nj, name == "all", folder / PROBLEMS)
    remove_unused(audio, [*corpus.utterances, *corpus.untranscribed])
    if corpus.untranscribed:
        kaldi.write_directory(folder / UNTRANSCRIBED_DIR, corpus.untranscribed)
        log.info(
            f"  {len(corpus.untranscribed):,} turns have a place and no text, and train the heads"
        )
    write_dropped(folder / DROPPED, corpus.dropped)
    write_text(folder / FILES_READ, json.dumps({"files": sorted(map(str, corpus.files))}))
    layer = corpus.choices.get("layer")
    write_text(folder / NOTE, source.name + (f", layer {layer}" if layer else ""))
    write_set(run, name, corpus.utterances, Provenance.of(corpus.choices, corpus.dropped))


def remove_unused(folder: Path, utterances: Sequence[Utterance]) -> None:
    used = {u.audio for u in utterances} | archives_behind(u.features for u in utterances)
    for stale in set(files_in(folder)) - used:
        stale.unlink()


def _synthesise(run: Experiment, name: str, job: Job) -> None:
    """Write synthetic dialect speech, `all`, or another synthetic corpus."""
    synthesis.require_espeak()
    size, seed = run.config.demo, run.config.data_seed
    count = run.config.composition.demo_recordings
    plans: dict[str, Callable[[], Iterable[synthesis.SyntheticSpeaker]]] = {
        "all": lambda: synthesis.plan_dialects(size, seed),
        "standard": lambda: synthesis.plan_standard(size.standard_recordings, seed),
        "second": lambda: synthesis.plan_standard(count, seed, "sec"),
        "mixed": lambda: synthesis.plan_switching(size, count // 2, seed),
    }

    def speak(_: int, shard: Sequence[synthesis.SyntheticSpeaker]) -> Iterator[list[Utterance]]:
        return (synthesis.speak(speaker, audio_folder(run, name)) for speaker in shard)

    spoken = map_shards(job, f"speak_{name}", speak, list(plans[name]()), needs="no torch")
    write_text(run.data / name / NOTE, SYNTHETIC if name == "all" else "synthetic speech")
    provenance = Provenance({"source": SYNTHETIC, "normaliser": "gcnd"})
    write_set(run, name, [utterance for recording in spoken for utterance in recording], provenance)


def write_set(
    run: Experiment, name: str, utterances: Sequence[Utterance], provenance: Provenance
) -> None:
    kaldi.write_directory(run.data / name, utterances)
    provenance.write(run.data / name)
    log.info(f"  {name}: {summary(utterances, provenance)}")
