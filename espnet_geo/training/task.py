"""Backbone and adapter training with ESPnet's task and trainer."""

import argparse
import io
import logging
import math
import tempfile
import zipfile
from collections.abc import Mapping
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from espnet2.samplers.build_batch_sampler import build_batch_sampler
from espnet2.torch_utils.initialize import initialize
from espnet2.train.collate_fn import CommonCollateFn
from espnet2.train.reporter import aggregate
from torch import distributed

from espnet_geo.backbones.base import Backbone
from espnet_geo.backbones.espnet.files import read_config
from espnet_geo.backbones.loading import load_backbone, untrained
from espnet_geo.errors import InputError, nearest
from espnet_geo.files import copy_file, write_text
from espnet_geo.formats import kaldi
from espnet_geo.nn.adapters import AdapterSettings
from espnet_geo.nn.rules import rule_named
from espnet_geo.nn.weights import read_weights
from espnet_geo.progress import progress
from espnet_geo.training.history import History
from espnet_geo.training.mixture import MixedEpochs, MixedExamples, Mixture
from espnet_geo.training.model import TrainedModel
from espnet_geo.training.schedule import check_schedule
from espnet_geo.workflow.threads import torch_threads

with redirect_stderr(io.StringIO()):  # see backbones/espnet/fast_layers.py
    from espnet2.tasks.abs_task import scheduler_classes
    from espnet2.tasks.asr import ASRTask, specaug_choices
    from espnet2.train.trainer import Trainer

SCHEDULERS: dict[str, Any] = scheduler_classes
_DEFAULTS = {
    "best_model_criterion": [["valid", "loss", "min"]],
    "keep_nbest_models": 1,
    "token_list": [],  # ESPnet asks for one, but the texts come as ids
    "use_preprocessor": False,
    "use_matplotlib": False,
    "use_tensorboard": False,
}
# These would redraw or reload the backbone, or add ESPnet's own adapters to it.
_REFUSED = ("init_param", "use_adapter", "pretrain_path")
# ESPnet overwrites its checkpoint in place, and then writes the epoch's other files.
CHECKPOINT = "checkpoint.pth"
LAST_WHOLE = "checkpoint.whole.pth"

log = logging.getLogger(__name__)


class DivergedError(InputError):
    pass


def _restore_last_whole(folder: Path) -> None:
    """Go back one epoch unless the latest was saved to the end."""
    checkpoint, latest = folder / CHECKPOINT, folder / "latest.pth"
    # torch writes zip files, whose directory comes last; the link is made after both files.
    are_whole = zipfile.is_zipfile(checkpoint) and zipfile.is_zipfile(latest)
    if are_whole and latest.lstat().st_mtime_ns >= checkpoint.stat().st_mtime_ns:
        return
    if zipfile.is_zipfile(folder / LAST_WHOLE):
        copy_file(folder / LAST_WHOLE, checkpoint)
    else:
        checkpoint.unlink(missing_ok=True)


class GeoTrainer(Trainer):  # type: ignore[misc]
    """With a checked schedule, progress, a history, and checkpoints that survive a kill."""

    @classmethod
    def run(cls, **run: Any) -> None:
        options = run["trainer_options"]
        batches = len(run["train_iter_factory"].build_iter(1))
        warmup_steps = getattr(run["schedulers"][0], "warmup_steps", 0)
        check_schedule(batches, options.accum_grad, options.max_epoch, warmup_steps)
        if not run["distributed_option"].dist_rank:
            _restore_last_whole(folder := Path(options.output_dir))
            if not (folder / CHECKPOINT).exists():
                History(run["optimizers"][0].defaults["lr"]).write(folder)
        if run["distributed_option"].distributed:
            distributed.barrier()
        super().run(**run)

    @staticmethod
    def resume(**resume: Any) -> None:
        Trainer.resume(**resume)
        log.info(f"  resuming after epoch {resume['reporter'].get_epoch()}")

    @classmethod
    def train_one_epoch(cls, iterator: Any, **epoch: Any) -> bool:
        options, number = epoch["options"], epoch["reporter"].get_epoch()
        folder, is_main_process = (
            Path(options.output_dir),
            not epoch["distributed_option"].dist_rank,
        )
        if is_main_process:
            if number > 1:
                copy_file(folder / CHECKPOINT, folder / LAST_WHOLE)
            iterator = progress(f"epoch {number}/{options.max_epoch}", iterator)
        if super().train_one_epoch(iterator=iterator, **epoch):
            raise DivergedError(
                f"no update in epoch {number} had finite gradients; lower the learning rate"
            )
        if is_main_process and (history := History.read(folder)):
            losses = [float(batch.value) for batch in epoch["reporter"].stats["loss"]]
            history.keep_epochs(number - 1)
            history.add_epoch(losses, len(losses) // options.accum_grad)
            history.write(folder)
        return False

    @classmethod
    def validate_one_epoch(cls, **epoch: Any) -> None:
        super().validate_one_epoch(**epoch)
        folder = Path(epoch["options"].output_dir)
        if not epoch["distributed_option"].dist_rank and (history := History.read(folder)):
            history.dev.append((history.updates, float(aggregate(epoch["reporter"].stats["loss"]))))
            history.write(folder)


class GeoTask(ASRTask):  # type: ignore[misc]
    trainer = GeoTrainer

    @classmethod
    def add_task_arguments(cls, parser: argparse.ArgumentParser) -> None:
        super().add_task_arguments(parser)
        parser.add_argument("--backbone", help="A model's folder, or an untrained one's settings")
        parser.add_argument("--low_rank", type=yaml.safe_load, help="Adapter rule, rank, targets")
        parser.add_argument("--first_weights", help="Those that the learning part starts with")
        parser.add_argument("--backbone_lr", type=float, help="Train it beside the adapters")
        parser.add_argument("--fixed_place", type=yaml.safe_load, default=False)
        parser.add_argument("--bfloat16", type=yaml.safe_load, default=False)
        parser.add_argument("--max_threads", type=int, help="torch's, on a CPU")
        parser.add_argument("--penalty_weights", type=yaml.safe_load, default={})
        parser.add_argument("--mixture", type=yaml.safe_load, help="Speech to compose and train on")

    @classmethod
    def build_iter_factory(
        cls, args: argparse.Namespace, distributed_option: Any, mode: str, kwargs: Any = None
    ) -> Any:
        build = partial(super().build_iter_factory, args, distributed_option, mode)
        usual = build(kwargs)
        if mode != "train" or not args.mixture:
            return usual
        examples = MixedExamples(Mixture(**args.mixture))
        # Whatever the mixture, an epoch has as many updates as one of the usual training set.
        batches, count = len(usual.build_iter(1)), len(kaldi.Table(Path(args.train_shape_file[0])))

        def batch(frames: dict[str, int]) -> Any:
            with tempfile.TemporaryDirectory() as folder:
                kaldi.write_table(shapes := Path(folder, "shapes"), frames)
                own = {"shape_files": [str(shapes)], "num_iters_per_epoch": batches}
                return build(own | {"examples": examples})

        return MixedEpochs(examples, count, args.seed, batch)

    @classmethod
    def build_dataset(cls, args: argparse.Namespace, iter_options: Any, *keys: Any) -> Any:
        examples = getattr(iter_options, "examples", None)
        return examples or super().build_dataset(args, iter_options, *keys)

    @classmethod
    def optional_data_names(cls, train: bool = True, inference: bool = False) -> tuple[str, ...]:
        return ("coords",)

    @classmethod
    def build_collate_fn(cls, args: argparse.Namespace, train: bool) -> Any:
        return CommonCollateFn(float_pad_value=0.0, int_pad_value=-1, not_sequence=["coords"])

    @classmethod
    def build_model(cls, args: argparse.Namespace) -> TrainedModel:
        backbone: Backbone
        if (start := Path(args.backbone)).is_dir():
            backbone = load_backbone(start)
        else:
            backbone = fresh = untrained(read_config(start), start)
            if fresh.config["init"]:
                initialize(fresh.model, fresh.config["init"])
        adapters = args.low_rank and backbone.new_adapters(AdapterSettings(**args.low_rank))
        specaug = args.specaug and specaug_choices.get_class(args.specaug)(**args.specaug_conf)
        modes = (args.bfloat16, bool(args.backbone_lr), args.fixed_place)
        model = TrainedModel(backbone, adapters, specaug, args.penalty_weights, *modes)
        if args.first_weights:
            model.load_state_dict(read_weights(Path(args.first_weights))[0])
        return model

    @classmethod
    def build_optimizers(cls, args: argparse.Namespace, model: Any) -> Any:
        [optimizer] = super().build_optimizers(args, model)
        if args.backbone_lr:
            of_backbone = set(model.asr.parameters())
            for group in list(optimizer.param_groups):
                moved = [own for own in group["params"] if own in of_backbone]
                group["params"] = [own for own in group["params"] if own not in of_backbone]
                optimizer.add_param_group(group | {"params": moved, "lr": args.backbone_lr})
        return [optimizer]


def parse_options(options: Mapping[str, Any]) -> argparse.Namespace:
    parser = GeoTask.get_parser()
    known = vars(parser.parse_args([]))
    for name in options:
        if name not in known or name in _REFUSED:
            hint = nearest(name, known.keys() - set(_REFUSED))
            raise InputError(f"{name} is no ESPnet training option that works here{hint}")
    parser.set_defaults(**_DEFAULTS | dict(options))
    args: argparse.Namespace = parser.parse_args([])
    return args


def batches_of(args: argparse.Namespace, frames: Mapping[str, object]) -> list[tuple[str, ...]]:
    """The ids in each of ESPnet's batches, from each utterance's feature frames."""
    with tempfile.TemporaryDirectory() as folder:
        kaldi.write_table(shapes := Path(folder, "shapes"), frames)
        sizes = (args.batch_size, args.batch_bins, [str(shapes)])
        return list(build_batch_sampler(args.batch_type, *sizes, fold_lengths=args.fold_length))


def batches_an_epoch(args: argparse.Namespace, frames: Mapping[str, object]) -> int:
    return args.num_iters_per_epoch or len(batches_of(args, frames))


def _spread(args: argparse.Namespace) -> None:
    """ESPnet divides each batch among the processes, so batches grow as accumulation shrinks."""
    processes = args.dist_world_size or 1
    factor = math.gcd(processes, args.accum_grad)
    args.accum_grad, args.batch_bins = args.accum_grad // factor, args.batch_bins * factor
    args.batch_size = max(processes, args.batch_size * factor)
    args.num_iters_per_epoch = args.num_iters_per_epoch and args.num_iters_per_epoch // factor
    args.unused_parameters |= processes > 1  # the cascaded model may leave an encoder idle


def train(options: Mapping[str, Any], folder: Path, train_set: Path, dev_set: Path) -> Path:
    """Train on two folders of stored features, or resume. Returns the chosen weights."""
    settings = dict(options) | {"output_dir": str(folder), "resume": True}
    inputs = [("feats.scp", "speech", "kaldi_ark"), ("text_int", "text", "text_int")]
    needs_place = options.get("low_rank") and rule_named(options["low_rank"]["rule"]).needs_place
    if needs_place and not options.get("fixed_place"):
        inputs.append(("coords", "coords", "text_float"))
    for mode, features in (("train", train_set), ("valid", dev_set)):
        settings[f"{mode}_shape_file"] = [str(features / "speech_shape")]
        triples = [[str(features / file), name, kind] for file, name, kind in inputs]
        settings[f"{mode}_data_path_and_name_and_type"] = triples
    _spread(args := parse_options(settings))
    if not args.dist_rank:
        write_text(folder / "train.yaml", yaml.safe_dump(settings, allow_unicode=True))
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "stderr.log").open("a", encoding="utf-8") as noise, redirect_stderr(noise):
        try:
            with torch_threads(args.max_threads):
                GeoTask.main(args)
        finally:
            if distributed.is_initialized():
                distributed.destroy_process_group()
    phase, statistic, _ = args.best_model_criterion[0]
    return folder / f"{phase}.{statistic}.ave.pth"
