"""What a storage can do without."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from enum import StrEnum

from reap_ray.common.errors import InputError
from reap_ray.common.location import Location, shard_cache_folder
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.glance import is_moved_aside, runs_in
from reap_ray.runs.locking import exclusive, is_live, live_names


class Clutter(StrEnum):
    CACHES = "caches"
    CHECKPOINTS = "checkpoints"
    ASIDE = "aside"


@dataclass(frozen=True)
class Freeable:
    kind: Clutter
    name: str
    folders: list[Location]
    consequence: str
    run: RunFolder | None = None
    """The run that must not start while this is deleted."""

    @property
    def bytes(self) -> int:
        return sum(sum(folder.file_sizes().values()) for folder in self.folders)

    def delete(self) -> None:
        with ExitStack() as stack:
            if self.run:
                stack.enter_context(exclusive(self.run))
            for folder in self.folders:
                folder.delete()


def freeable(storage: Location) -> Iterator[Freeable]:
    """Nothing of a live run, and no cache while any job is live."""
    runs, cache = runs_in(storage), storage / ".cache"
    if cache.file_sizes() and not live_names(storage):
        lost = "Scans, features and episodes are computed again when a job needs them."
        yield Freeable(Clutter.CACHES, cache.name, [cache], lost)
    shards = shard_cache_folder()
    if any(shards.file_sizes().values()) and not live_names(storage):
        lost = "This machine fetches the shards of remote packs again when a job needs them."
        yield Freeable(Clutter.CACHES, str(shards), [shards], lost)
    for run in (run for run in runs if not is_live(run)):
        name = run.location.name
        if is_moved_aside(run):
            lost = "This earlier run goes whole, with its results and weights."
            yield Freeable(Clutter.ASIDE, name, [run.location], lost, run)
        elif folders := [each / "checkpoints" for each in (run, *run.trials()) if _is_spent(each)]:
            lost = "It can no longer be extended: more epochs would train from the start."
            yield Freeable(Clutter.CHECKPOINTS, name, folders, lost, run)


def _is_spent(run: RunFolder) -> bool:
    """An unfinished run needs its checkpoints to resume, and one without weights to remake them."""
    with suppress(InputError):
        has_ended = run.state in ("finished", "pruned") and run.weights.exists()
        return has_ended and (run / "checkpoints").is_occupied()
    return False
