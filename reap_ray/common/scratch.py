"""Temporary folders that are removed even when a signal leaves no time to unwind."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_in_use: set[Path] = set()


@contextmanager
def scratch_folder(path: Path | None = None) -> Iterator[Path]:
    """At `path`, which need not exist yet, or else a new one."""
    folder = path or Path(tempfile.mkdtemp(prefix="reap-"))
    _in_use.add(folder)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        _in_use.discard(folder)


def remove_scratch_folders() -> None:
    for folder in list(_in_use):
        shutil.rmtree(folder, ignore_errors=True)
