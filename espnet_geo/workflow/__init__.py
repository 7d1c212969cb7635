"""Runs steps that are stale, here or on Slurm. It knows nothing of speech."""

from espnet_geo.workflow.job import Job, ProcessGroup, Resources
from espnet_geo.workflow.records import Step, Where
from espnet_geo.workflow.runner import Workflow
from espnet_geo.workflow.shards import Once, map_shards

__all__ = ["Job", "Once", "ProcessGroup", "Resources", "Step", "Where", "Workflow", "map_shards"]
