"""What a storage can do without."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from enum import StrEnum

from reap_ray.common.errors import InputError
from reap_ray.common.guard import OwnFiles, delete_tree
from reap_ray.common.location import Location, shard_cache_folder
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.glance import is_moved_aside, runs_in
from reap_ray.runs.locking import exclusive, is_live, live_names

_KEY = "[0-9a-f]{32}"
# A storage may be a home folder, whose .cache other programs use too.
_CACHE_FOLDERS = ("features", "episodes", "scans", "unpacked", "demo")
_CACHE_ENTRIES = (
    rf"(features|episodes)/{_KEY}/(\d{{9}}-\d{{9}}|parts|weights)\.parquet"
    rf"|scans/{_KEY}\.parquet"
    rf"|unpacked/{_KEY}/((index|reap-shard-\d+)\.parquet|\.checksums\.json)"
    r"|demo/(shapes|shapes-val|digits)/([\w-]+/\d{4}\.png|\.checksums\.json)"
)


class Clutter(StrEnum):
    CACHES = "caches"
    CHECKPOINTS = "checkpoints"
    ASIDE = "aside"


@dataclass(frozen=True)
class Freeable:
    kind: Clutter
    name: str
    files: list[OwnFiles]
    consequence: str
    run: RunFolder | None = None
    """The run that must not start while this is deleted."""

    @property
    def bytes(self) -> int:
        return sum(sum(each.sizes().values()) for each in self.files)

    def delete(self) -> None:
        with ExitStack() as stack:
            if self.run:
                stack.enter_context(exclusive(self.run))
            for each in self.files:
                if self.kind is Clutter.ASIDE:
                    delete_tree(each.folder)
                else:
                    each.delete()


def freeable(storage: Location) -> Iterator[Freeable]:
    """Nothing of a live run, and no cache while any job is live."""
    runs = runs_in(storage)
    cache = OwnFiles(storage / ".cache", _CACHE_ENTRIES, within=_CACHE_FOLDERS)
    if cache.sizes() and not live_names(storage):
        lost = "Scans, features and episodes are computed again when a job needs them."
        yield Freeable(Clutter.CACHES, ".cache", [cache], lost)
    shards = OwnFiles(shard_cache_folder(), r"[^/]+\.reap-shard")
    if shards.sizes() and not live_names(storage):
        lost = "This machine fetches the shards of remote packs again when a job needs them."
        yield Freeable(Clutter.CACHES, str(shards.folder), [shards], lost)
    for run in (run for run in runs if not is_live(run)):
        name = run.location.name
        if is_moved_aside(run):
            lost = "This earlier run goes whole, with its results and weights."
            yield Freeable(Clutter.ASIDE, name, [OwnFiles(run.location, "(?s).*")], lost, run)
        elif files := [each.checkpoint_files for each in (run, *run.trials()) if _is_spent(each)]:
            lost = "It can no longer be extended: more epochs would train from the start."
            yield Freeable(Clutter.CHECKPOINTS, name, files, lost, run)


def _is_spent(run: RunFolder) -> bool:
    """An unfinished run needs its checkpoints to resume, and one without weights to remake them."""
    with suppress(InputError):
        has_ended = run.state in ("finished", "pruned") and run.weights.exists()
        return has_ended and bool(run.checkpoint_files.sizes())
    return False
