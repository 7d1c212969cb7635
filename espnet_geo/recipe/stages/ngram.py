"""The start of stage 9: an n-gram over the backbone's tokens, from training text and more."""

import logging
from collections.abc import Collection, Iterable, Iterator
from functools import partial

from espnet_geo.files import read_saved_text
from espnet_geo.formats import kaldi
from espnet_geo.normalisers import normaliser_named
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.scoring.word_errors import UNITS, References
from espnet_geo.workflow import Job, Step, Where

MAX_TEXT_BYTES = 200_000_000
# A line is taken for a held-out text by this many words in a row, or by all of a shorter line.
SHARED_WORDS = range(4, 7)

log = logging.getLogger(__name__)


def plan(run: Experiment) -> Iterator[Step]:
    texts = [run.data / name / "text" for name in ("train", "dev", "test")]
    for path in run.ngram_files:
        inputs = [*run.model_files("backbone"), *texts, *(run.lm_texts or ())]
        settings, work = {"order": run.config.ngram.order}, partial(_build, run)
        yield Step("ngram", work, settings, inputs, [path.parent], where=Where.CPU_JOB)


def _runs(text: str, lengths: Iterable[int]) -> Iterator[tuple[str, ...]]:
    words = UNITS["MER"](text)
    return (tuple(words[n : n + size]) for size in lengths for n in range(len(words) - size + 1))


def without_held_out(lines: Collection[str], held_out: Iterable[str]) -> list[str]:
    """A user's text often holds all their transcripts, and the scores would flatter."""
    known = {own for text in held_out for own in _runs(text, SHARED_WORDS)}

    def is_new(line: str) -> bool:
        size = min(len(UNITS["MER"](line)), SHARED_WORDS[-1])
        return known.isdisjoint(_runs(line, [size]))

    return list(filter(is_new, lines))


def _extra_lines(run: Experiment) -> list[str]:
    normalise = normaliser_named(References(run.data / "train" / "text").normaliser)
    texts = (read_saved_text(path, MAX_TEXT_BYTES) for path in run.lm_texts or ())
    lines = list(filter(None, (normalise(line) for text in texts for line in text.splitlines())))
    held_out = (kaldi.read_texts(run.data / name / "text").values() for name in ("dev", "test"))
    kept = without_held_out(lines, (normalise(text) for own in held_out for text in own))
    if lines:
        left_out = len(lines) - len(kept)
        log.info(f"  {len(kept):,} lines of extra text; {left_out:,} more repeat dev or test text")
    return kept


def _build(run: Experiment, _: Job) -> None:
    from espnet_geo.backbones.loading import load_backbone
    from espnet_geo.language_models.arpa import write_arpa
    from espnet_geo.language_models.ngram import estimate_over_tokens

    texts = [*kaldi.read_texts(run.data / "train" / "text").values(), *_extra_lines(run)]
    backbone = load_backbone(run.exp / "backbone")
    write_arpa(run.ngram_files[0], estimate_over_tokens(backbone, texts, run.config.ngram.order))
