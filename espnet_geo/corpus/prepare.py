"""`espnet-geo prepare`: stage 1 and the corpus report, outside any run."""

from pathlib import Path

from espnet_geo.corpus.importing import import_corpus
from espnet_geo.corpus.join import join_turns
from espnet_geo.corpus.options import CorpusOptions
from espnet_geo.corpus.provenance import Provenance, summary
from espnet_geo.corpus.report import DROPPED, REPORT, write_corpus_report, write_dropped
from espnet_geo.corpus.sources import UNTRANSCRIBED_DIR
from espnet_geo.errors import InputError
from espnet_geo.files import OWNER_MARK
from espnet_geo.formats import kaldi
from espnet_geo.grouping import group_by

PROBLEMS = "problems.txt"


def prepare(
    source: Path, folder: Path, options: CorpusOptions, join_seconds: float, nj: int
) -> str:
    """Write one Kaldi directory, and return a summary."""
    names = (*kaldi.SPEECH_TABLES, *kaldi.LABEL_TABLES, "spk2utt", "corpus.json", "report")
    if folder == source or kaldi.table_files(folder, names):
        held = kaldi.table_files(folder, names) or [Path("the corpus")]
        raise InputError(f"{folder}: already holds {held[0].name}; give a new --output_dir")
    corpus = import_corpus(source, folder / "audio", options, nj, problem_list=folder / PROBLEMS)
    utterances, provenance = corpus.utterances, Provenance.of(corpus.choices, corpus.dropped)
    if join_seconds:
        utterances, members = join_turns(utterances, join_seconds, folder / "audio", nj)
        kaldi.write_table(folder / "utt2turns", members)
    if (folder / "audio").is_dir():
        (folder / "audio" / OWNER_MARK).touch()  # so that it is never taken for a corpus's own
    kaldi.write_directory(folder, utterances)
    if corpus.untranscribed:
        kaldi.write_directory(folder / UNTRANSCRIBED_DIR, corpus.untranscribed)
    provenance.write(folder)
    write_dropped(folder / "report" / DROPPED, corpus.dropped)
    sets = group_by(utterances, lambda utterance: utterance.subset or "all")
    write_corpus_report(folder / "report", sets, provenance, DROPPED)
    (folder / PROBLEMS).unlink(missing_ok=True)
    return f"{folder}: {summary(utterances, provenance)}\nSee {folder / 'report' / REPORT}"
