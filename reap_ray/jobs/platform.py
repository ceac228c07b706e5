"""What a job needs from the place where it runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from reap_ray.common.location import Location
from reap_ray.config.schema import Job
from reap_ray.episodes.shards import Shard
from reap_ray.jobs.sweep.trial import TrialRunner

ShardsLeft = Callable[[], Sequence[Shard] | None]
"""Finds all that a job still has to compute, or gives None if that is more than shards."""


@dataclass(frozen=True)
class SharedPlaces:
    """What every worker must reach, by the words that name it in an error."""

    folders: Mapping[str, Location]
    files: Mapping[str, Location]


class Platform(TrialRunner, Protocol):
    """Ray, or this process. A job calls these in order, and then those of TrialRunner."""

    def plan(self, job: Job, trials: Sequence[Job], plugins: Sequence[Path]) -> str:
        """Refuse a job that cannot fit, or else say what it will use."""

    def require_visible(self, places: SharedPlaces) -> None: ...

    def connect(self, shards_left: ShardsLeft) -> None:
        """Called on the main thread."""

    def wait_for_workers(self, places: SharedPlaces) -> None: ...

    def has_fast_bfloat16(self, device: str) -> bool:
        """Whether every worker with such a device has."""
