"""What a run from a pretrained backbone will do, and how long that will take."""

import logging
import time
from collections.abc import Callable, Collection, Mapping, Sequence

import humanfriendly
import torch

from espnet_geo.backbones.base import Backbone
from espnet_geo.bundle import Bundle
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.formats import kaldi
from espnet_geo.formats.utterance import Utterance
from espnet_geo.nn.heads import NEURAL_HEADS
from espnet_geo.recipe.compared import compared, is_searched
from espnet_geo.recipe.config import Candidate, Section
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.stages.decode import dev_sample, searches
from espnet_geo.recipe.studies.cost import TIMED_SECONDS, TIMINGS
from espnet_geo.recipe.systems import systems_of, tried_on_dev
from espnet_geo.recipe.training import untrained_adapters
from espnet_geo.training import task
from espnet_geo.training.model import TrainedModel

FINETUNING_COST = 1.5  # of a step of the adapters, as every weight needs a gradient
USUAL_TRIALS = 4  # in the search for a rate
_STAGES = {"finetuned": 5, "lora": 6}

log = logging.getLogger(__name__)


def _seconds(work: Callable[[], object]) -> float:
    work()  # the first call builds kernels
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _costs(run: Experiment, backbone: Backbone, typical: Utterance) -> tuple[float, float, float]:
    """The seconds that training on, encoding and decoding one utterance take on this device."""
    [(_, speech)] = backbone.inputs([typical])
    options = run.config.adapter_options(Candidate())
    adapters = untrained_adapters(run, backbone, options)
    model = TrainedModel(backbone, adapters, None, {}, bool(options.get("bfloat16")))
    model.to(run.resources.device)
    if (features := backbone.features(speech)) is None:
        return 0.0, 0.0, 0.0
    text = torch.tensor([backbone.tokens.encode(typical.text)], device=run.resources.device)
    batch = features[None], text.new_tensor([len(features)]), text, text.new_tensor([text.size(1)])

    def train() -> object:
        loss = model(*(part.clone() for part in batch))[0]
        loss.backward()
        return loss.item()  # waits for a GPU

    training = _seconds(train)
    # A backbone that has yet to learn may stop at once or loop, so the length is the reference's.
    length = {"minlenratio": -text.size(1), "maxlenratio": -text.size(1) - 1}
    search = run.config.search_for(backbone.is_hybrid) | length
    recognizer = Recognizer(Bundle(backbone.to(run.resources.device), search=search))
    with torch.inference_mode():
        frames = [backbone.subsample(features)]
        encoding = _seconds(lambda: backbone.encode_unadapted(frames)[0].sum().item())
    return training, encoding, _seconds(lambda: list(recognizer.decode([speech] * 2))) / 2


def _utterances_trained(options: Section, count: int) -> int:
    args = task.parse_options(options)
    by_count = args.num_iters_per_epoch and args.batch_type in ("sorted", "unsorted")
    return int(args.max_epoch * (args.num_iters_per_epoch * args.batch_size if by_count else count))


def _seconds_by_stage(
    run: Experiment, backbone: Backbone, sets: Mapping[str, Sequence[Utterance]]
) -> dict[int, float]:
    config, train, tested = run.config, sets["train"], kaldi.read_directory(run.evaluated)
    typical = sorted(train, key=lambda utterance: utterance.seconds)[len(train) // 2]
    training, encoding, decoding = _costs(run, backbone, typical)

    def fitting(options: Section) -> float:
        # On a CPU, the processes share its cores.
        processes = run.resources.processes if run.resources.ngpu else 1
        checked = int(options.get("max_epoch", 1)) * len(sets["dev"]) / 2  # no backward pass
        return (_utterances_trained(options, len(train)) + checked) * training / processes

    trials = len(list(searches(run, backbone.is_hybrid)))
    decoded = ((tried_on_dev(run), trials * len(dev_sample(run))), (systems_of(run), len(tested)))
    one_adapter = fitting(config.adapter_options(Candidate()))
    seconds = {
        5: FINETUNING_COST * fitting(config.trainer_options(config.finetuning)),
        6: 0.0,
        7: 0.0,
        8: 1.5 * run.has_places * encoding * (len(train) + len(sets["dev"])),
        9: sum(
            count * (decoding + encoding * bool(system.head))
            for systems, count in decoded
            for system in systems.values()
        ),
    }
    seeds = 1 + len(run.more_seeds)
    seconds = {stage: seeds * own for stage, own in seconds.items()}
    seconds[8] += run.can_locate * encoding * (len(train) + len(sets["dev"]))
    for name in compared(run):
        searching = USUAL_TRIALS * config.comparison.trial_share * is_searched(run, name)
        cost = FINETUNING_COST if name in ("finetuned", "joint") else 1
        seconds[_STAGES.get(name, 7)] += (seeds + searching) * cost * one_adapter
    timed = min(len(tested), TIMED_SECONDS / typical.seconds)
    ratios = config.composition.composed_per_recorded
    another_adapter = one_adapter + 2 * len(tested) * decoding
    return seconds | {
        12: len(NEURAL_HEADS) * len(config.studies.durations) * len(tested) * encoding
        + TIMINGS * timed * (len(NEURAL_HEADS) + 1) * (decoding + encoding),
        13: len(config.studies.radii_km) * len(tested) * decoding,
        15: config.studies.components * min(len(tested), config.studies.word_utterances) * decoding,
        16: len(config.compare_adapters) * another_adapter,
        17: (len(ratios) + 2) * another_adapter,  # each variety gets one of its own too
    }


def log_forecast(
    run: Experiment,
    stages: Collection[int],
    backbone: Backbone,
    sets: Mapping[str, Sequence[Utterance]],
) -> None:
    """This moves the backbone to the run's device."""
    options = run.config.adapter_options(Candidate())
    args, minutes = task.parse_options(options), sum(u.seconds for u in sets["train"]) / 60
    log.info(
        f"  Plan: {'LoRA and GLoRIA' if run.has_places else 'LoRA'} of rank "
        f"{options['low_rank']['rank']} on {minutes:,.0f} minutes of speech, "
        f"for at most {args.max_epoch} epochs."
    )
    if run.has_controls:
        log.info(
            "  The controls and the search for rates make that several times as long; "
            "`comparison: {controls: false}` leaves them out."
        )
    if run.resources.slurm:
        log.info("  The time cannot be foreseen from outside a job; each epoch logs what is left.")
        return
    total = sum(s for stage, s in _seconds_by_stage(run, backbone, sets).items() if stage in stages)
    span = humanfriendly.format_timespan(60 * max(1, round(total / 60)), max_units=2)
    log.info(f"  Expect about {span} on this machine, less what is up to date.")
