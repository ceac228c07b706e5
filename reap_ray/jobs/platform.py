"""What a job needs from the place where it runs."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from reap_ray.common.location import Location
from reap_ray.config.schema import Job
from reap_ray.jobs.sweep.trial import TrialRunner


class WorkLeft(NamedTuple):
    passes: float = math.inf
    """About how many images must still go through a backbone. Infinite, if that cannot be said."""
    trains: bool = False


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

    def connect(self, work_left: Callable[[], WorkLeft]) -> None:
        """Called on the main thread."""

    def wait_for_workers(self, places: SharedPlaces) -> None: ...

    def has_fast_bfloat16(self, device: str) -> bool:
        """Whether every worker with such a device has."""
