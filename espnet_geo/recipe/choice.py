"""The start of stage 9: which system, and which search, does best on dev."""

import logging
from collections.abc import Iterator
from random import Random

import numpy as np

from espnet_geo.data import kaldi
from espnet_geo.data.utterance import Utterance
from espnet_geo.files import write_json
from espnet_geo.memory import release_memory
from espnet_geo.recipe.config import Section
from espnet_geo.recipe.evaluation_steps import decode_with, system_bundle
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.scoring.word_errors import References, WordErrors

MOST_DEV_SECONDS = 3600

log = logging.getLogger(__name__)


def dev_sample(run: Experiment) -> list[Utterance]:
    utterances = kaldi.read_directory(run.data / "dev")
    shuffled = Random(run.config.data_seed).sample(utterances, len(utterances))
    enough = np.searchsorted(np.cumsum([u.seconds for u in shuffled]), MOST_DEV_SECONDS)
    return sorted(shuffled[: enough + 1], key=lambda utterance: utterance.id)


def searches(run: Experiment, is_hybrid: bool) -> Iterator[Section]:
    """An attention decoder that has not learnt prunes the right words, and CTC alone does not."""
    yield {}
    if is_hybrid and not run.config.decoding.keys() & {"ctc_weight", "greedy"}:
        yield {"ctc_weight": 1.0}
        if run.config.decoding.get("nbest", 1) == 1:
            yield {"greedy": True}


def _trials(run: Experiment, name: str, utterances: list[Utterance]) -> list[Section]:
    """One system's WER with each search."""
    system, references = run.candidates[name], References(run.data / "dev" / "text")
    bundle, trials = system_bundle(run, system, search={}), []
    is_hybrid = bundle().backbone.has_ctc and bundle().backbone.has_decoder
    for number, search in enumerate(searches(run, is_hybrid)):
        bundle().search = run.config.search_for(is_hybrid) | search
        label = f"dev_{name}_{number}"
        decoded = decode_with(run, label, system, bundle, run.data / "dev", utterances)
        hyps = references.normalised({key: result.text for key, result in decoded.items()})
        counts = (WordErrors.between(references.texts[key], hyp) for key, hyp in hyps.items())
        wer = WordErrors.pooled(counts).wer or 0.0
        trials.append({"system": name, "search": search, "wer": wer})
        title = f"{system.title} with {search}" if search else system.title
        log.info(f"  {title}: {wer:.1f}% WER on dev")
    return trials


def choose(run: Experiment) -> None:
    """Of equals the first is taken, which is the simpler."""
    utterances, trials = dev_sample(run), []
    for name in run.candidates:
        trials += _trials(run, name, utterances)
        release_memory()
    allowed = [trial for trial in trials if run.config.ship in ("best", trial["system"])]
    best = min(allowed, key=lambda trial: trial["wer"])
    words = sum(len(utterance.text.split()) for utterance in utterances)
    write_json(run.choice_file, {"chosen": best, "words": words, "trials": trials})
