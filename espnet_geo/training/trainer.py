"""ESPnet's trainer, with a checked schedule, progress, and checkpoints that survive a kill."""

import io
import logging
import zipfile
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

from torch import distributed

from espnet_geo.errors import InputError
from espnet_geo.files import copy_file
from espnet_geo.progress import progress
from espnet_geo.training.schedule import check_schedule

with redirect_stderr(io.StringIO()):  # see backbones/espnet/fast_layers.py
    from espnet2.train.trainer import Trainer

# ESPnet overwrites its checkpoint in place, and then writes the epoch's other files.
CHECKPOINT = "checkpoint.pth"
LAST_WHOLE = "checkpoint.whole.pth"

log = logging.getLogger(__name__)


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
    @classmethod
    def run(cls, **run: Any) -> None:
        options = run["trainer_options"]
        batches = len(run["train_iter_factory"].build_iter(1))
        warmup_steps = getattr(run["schedulers"][0], "warmup_steps", 0)
        check_schedule(batches, options.accum_grad, options.max_epoch, warmup_steps)
        if not run["distributed_option"].dist_rank:
            _restore_last_whole(Path(options.output_dir))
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
        if not epoch["distributed_option"].dist_rank:
            folder = Path(options.output_dir)
            if number > 1:
                copy_file(folder / CHECKPOINT, folder / LAST_WHOLE)
            iterator = progress(f"epoch {number}/{options.max_epoch}", iterator)
        if super().train_one_epoch(iterator=iterator, **epoch):
            raise InputError(
                f"no update in epoch {number} had finite gradients; lower the learning rate"
            )
        return False
