"""The processes that train one model together. Free of torch, so that planning is quick."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Team:
    size: int = 1
    rank: int = 0
    local_rank: int = 0
    store: Path | None = None  # a new file that all can reach, where they find each other

    @property
    def leads(self) -> bool:
        """Only the leader writes."""
        return self.rank == 0

    def distribution(self, on_gpu: bool) -> dict[str, object]:
        """As ESPnet's DistributedOption takes it."""
        alone = {"ngpu": int(on_gpu), "multiprocessing_distributed": False}
        return alone | {
            "dist_backend": "nccl" if on_gpu else "gloo",
            "dist_init_method": f"file://{self.store}",
            "dist_world_size": self.size,
            "dist_rank": self.rank,
            "local_rank": self.local_rank,
        }


ALONE = Team()
