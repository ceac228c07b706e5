"""What a storage can do without."""

import posixpath
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from enum import StrEnum

from pyarrow.fs import FileSelector

from reap_ray.common.errors import InputError
from reap_ray.common.guard import OwnFiles, delete_tree
from reap_ray.common.location import Location, shard_cache_folder, user_cache
from reap_ray.config.schema import Job
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.glance import is_moved_aside, runs_in
from reap_ray.runs.locking import exclusive, is_live, live_names
from reap_ray.runs.status import WITH_RESULTS

_KEY = "[0-9a-f]{32}"
_ROWS = r"(\d{9}-\d{9}|parts|weights)\.parquet"
_SPARED_SECONDS = 24 * 3600
# A storage may be a home folder, whose .cache other programs use too.
_CACHE_FOLDERS = ("features", "episodes", "scans", "unpacked", "demo")
_CACHE_ENTRIES = (
    rf"(features|episodes)/{_KEY}/{_ROWS}"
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


def freeable_of_adapt() -> Iterator[Freeable]:
    """In the user's own cache. Losing them at any moment costs only time."""
    own = OwnFiles(user_cache(), _CACHE_ENTRIES, within=("features", "scans"))
    if own.sizes():
        lost = "`reap adapt` checks its images and runs the backbone again."
        yield Freeable(Clutter.CACHES, str(own.folder), [own], lost)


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


def trim_features(cache: Location, limit_gb: float, spare_recent: bool = False) -> None:
    """Deletes the sets of features that were used longest ago, until the rest fit."""
    folder, sizes, used = cache / "features", Counter[str](), defaultdict[str, float](float)
    with suppress(OSError):  # the work is done, and the next command tries again
        for file in folder.ask_about(FileSelector(folder.path, True, recursive=True)):
            inner = posixpath.relpath(file.path, folder.path)
            if found := re.fullmatch(f"({_KEY})/{_ROWS}", inner):
                sizes[found[1]] += file.size
                used[found[1]] = max(used[found[1]], (file.mtime_ns or 0) / 1e9)
        excess = sizes.total() - limit_gb * 1e9
        for key in sorted(used, key=used.__getitem__):
            if excess <= 0 or (spare_recent and time.time() - used[key] < _SPARED_SECONDS):
                break
            OwnFiles(folder / key, _ROWS).delete()
            excess -= sizes[key]


def trim_storage(job: Job, holds_lock: bool = True) -> None:
    """After a job's work. Another job that is live may need what was used in the last day."""
    storage = Location.of(job.storage)
    with suppress(OSError):
        others = set(live_names(storage)) - ({job.name} if holds_lock else set())
        trim_features(storage / ".cache", job.eval.cache_gb, spare_recent=bool(others))


def _is_spent(run: RunFolder) -> bool:
    """An unfinished run needs its checkpoints to resume, and one without weights to remake them."""
    with suppress(InputError):
        has_ended = run.state in WITH_RESULTS and run.weights.exists()
        return has_ended and bool(run.checkpoint_files.sizes())
    return False
