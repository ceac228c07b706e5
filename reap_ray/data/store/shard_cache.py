"""Copies of a remote pack's shards on this machine's disk, which all its processes share.

Training reads shards at random. If each miss evicted a copy, a pack larger than the cache would
cost a whole shard for every image. So only idle copies give way, and a shard that finds no room is
read from the store.
"""

import os
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from reap_ray.common.errors import first_line
from reap_ray.common.location import Location, shard_cache_folder
from reap_ray.common.progress import log

IDLE_SECONDS = 3600
_SUFFIX = ".reap-shard"  # nothing else in the folder is counted or deleted
_LOOK_FOR_ROOM_SECONDS = 60
_DOWNLOADS_AT_ONCE = 8  # on the whole machine; each holds a shard in memory


class ShardCache:
    """It only saves requests: whatever fails here, the caller reads from the store."""

    def __init__(self, folder: str | None, gigabytes: float) -> None:
        self._chosen_folder, self._gigabytes = folder, gigabytes
        self._full_until, self._has_warned = 0.0, False

    def __reduce__(self) -> tuple:
        return ShardCache, (self._chosen_folder, self._gigabytes)

    @property
    def _folder(self) -> Path:
        """Found where it is used, since each node has a home and variables of its own."""
        return Path(Location.of(self._chosen_folder or shard_cache_folder()).path)

    def read(self, key: str, offset: int, length: int) -> bytes | None:
        with suppress(OSError), self._copy(key).open("rb") as file:
            with suppress(OSError):  # the copy may be another user's
                os.utime(file.fileno())
            return os.pread(file.fileno(), length, offset)
        return None

    def add(self, key: str, size: Callable[[], int], download: Callable[[], bytes]) -> None:
        """If there is room. Of the processes that ask at once, one downloads and the rest wait."""
        if time.monotonic() < self._full_until:
            return
        copy = self._copy(key)
        partial = copy.with_stem(f"{key}-partial")
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with self._lock(f"download-{zlib.crc32(key.encode()) % _DOWNLOADS_AT_ONCE}"):
                try:
                    if not copy.exists() and self._reserve(partial, size()):
                        with partial.open("r+b") as file:
                            file.write(download())
                        with self._lock("room"):  # or a count could miss it under both names
                            partial.replace(copy)
                finally:
                    partial.unlink(missing_ok=True)
        except OSError as error:
            self._pause(f"Cannot copy a shard into {self._folder}: {first_line(error)}.")

    def discard(self, key: str) -> None:
        with suppress(OSError):
            self._copy(key).unlink()
            log.info(f"{self._copy(key)} was damaged, so its shard is fetched again.")

    def _copy(self, key: str) -> Path:
        return self._folder / f"{key}{_SUFFIX}"

    def _lock(self, name: str) -> FileLock:
        return FileLock(self._folder / f".{name}.lock")

    def _reserve(self, partial: Path, size: int) -> bool:
        """The file gets its whole size at once, so that other downloads count it."""
        with self._lock("room"):
            partial.unlink(missing_ok=True)  # of a process that was killed
            copies = self._copies()
            excess = size + sum(status.st_size for _, status in copies) - self._gigabytes * 1e9
            idle = [each for each in copies if each[1].st_mtime < time.time() - IDLE_SECONDS]
            if excess > sum(status.st_size for _, status in idle):
                self._pause(f"The shards in use fill the data.cache_gb of {self._folder}.")
                return False
            for file, status in sorted(idle, key=lambda each: each[1].st_mtime):
                if excess > 0:
                    file.unlink(missing_ok=True)
                    excess -= status.st_size
            with partial.open("wb") as reserved:
                reserved.truncate(size)
            return True

    def _copies(self) -> list[tuple[Path, os.stat_result]]:
        copies = []
        for file in self._folder.glob(f"*{_SUFFIX}"):
            with suppress(FileNotFoundError):
                copies.append((file, file.stat()))
        return copies

    def _pause(self, reason: str) -> None:
        self._full_until = time.monotonic() + _LOOK_FOR_ROOM_SECONDS
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                f"{reason} Other shards are read from the store, image by image, which is slower. "
                "Raise data.cache_gb, or set data.cache_dir to a disk with room."
            )
