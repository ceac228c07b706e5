"""Checksums of a finished folder's files, so that later damage cannot pass for content."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress

from reap_ray.common.errors import DamagedFileError
from reap_ray.common.location import Location
from reap_ray.common.progress import log

SEAL = ".checksums.json"


def checksum(file: Location) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def write_seal(folder: Location, names: Iterable[str], seal: str = SEAL) -> None:
    """Hidden files, such as the seal itself, are left out."""
    checksums = {name: checksum(folder / name) for name in sorted(names) if "/." not in f"/{name}"}
    (folder / seal).write_json({"format": 1, "sha256": checksums})


def _sealed_checksums(folder: Location, seal: str = SEAL) -> dict[str, str] | None:
    with suppress(FileNotFoundError, DamagedFileError, KeyError, TypeError, ValueError):
        return dict((folder / seal).read_json()["sha256"])
    return None


def broken_files(folder: Location) -> list[str] | None:
    """Those that are missing or have changed. None if the folder has no whole seal."""
    if (checksums := _sealed_checksums(folder)) is None:
        return None
    present = folder.file_sizes()
    return [
        name
        for name, sealed in checksums.items()
        if name not in present or checksum(folder / name) != sealed
    ]


def unchanged_files(folder: Location, seal: str) -> list[str]:
    """Of those that lie directly in the folder."""
    checksums = _sealed_checksums(folder, seal) or {}
    sealed = (file for file in folder.children() if file.name in checksums and file.info().is_file)
    return [file.name for file in sealed if checksum(file) == checksums[file.name]]


def has_changed(folder: Location, name: str) -> bool:
    """Of a file that exists. One that was never sealed has not."""
    sealed = (_sealed_checksums(folder) or {}).get(name)
    return sealed is not None and sealed != checksum(folder / name)


def is_sealed_and_whole(cached: Location) -> bool:
    """For a folder of the cache. If it is not, the caller writes its files again."""
    broken = broken_files(cached)
    if broken:
        log.info(f"{cached / broken[0]} was damaged, so its folder is made again.")
    return broken == []
