"""What a step runs on."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from espnet_geo.workflow.slurm import Slurm


@dataclass(frozen=True)
class Resources:
    ngpu: int = 0  # of each node
    num_nodes: int = 1
    nj: int = 1
    slurm: Slurm | None = None

    @property
    def device(self) -> str:
        """Where the work is done, which under Slurm is not where it is planned."""
        return "cuda" if self.ngpu else "cpu"

    @property
    def processes(self) -> int:
        """That train one model together."""
        return self.num_nodes * max(1, self.ngpu)


class ProcessGroup(NamedTuple):
    size: int = 1
    rank: int = 0
    local_rank: int = 0
    store: Path | None = None  # a new file that all can reach, where they find each other

    @property
    def is_main_process(self) -> bool:
        """Only that one writes."""
        return self.rank == 0


SINGLE_PROCESS = ProcessGroup()


@dataclass(frozen=True, kw_only=True)
class Job(Resources):
    """One process of a running step, with the resources that it has."""

    step: str
    folder: Path  # the workflow's
    group: ProcessGroup = SINGLE_PROCESS

    @property
    def logs(self) -> Path:
        return self.folder / "log"

    @property
    def shards(self) -> Path:
        """Holds the step's finished shards."""
        return self.folder / "shards" / self.step
