"""One live job per name."""

import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from reap_ray.common.errors import InputError
from reap_ray.common.location import Location
from reap_ray.runs.folder import RunFolder

LEASE_SECONDS = 60


@contextmanager
def exclusive(run: RunFolder) -> Iterator[None]:
    # Outside the run's folder, which starting afresh moves aside.
    file = run.location.parent / ".locks" / run.location.name
    with (_file_lock if file.is_local else _lease)(file, run):
        yield


def _in_use(run: RunFolder, advice: str = "") -> InputError:
    return InputError(
        f"Another job is already running in {run}. Wait for it, stop it, or set another name."
        + advice
    )


@contextmanager
def _file_lock(file: Location, run: RunFolder) -> Iterator[None]:
    """The system releases it however the process ends."""
    Path(file.parent.path).mkdir(parents=True, exist_ok=True)
    lock = FileLock(file.path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise _in_use(run) from None
    try:
        yield
    finally:
        lock.release()


def _is_live(lease: dict) -> bool:
    if time.time() - lease["renewed"] > LEASE_SECONDS:
        return False
    try:
        is_here = lease["host"] == socket.gethostname()
        return not is_here or psutil.Process(lease["pid"]).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def _lease(file: Location, run: RunFolder) -> Iterator[None]:
    """Object stores have no locks, so the holder renews a file until it ends."""
    busy = _in_use(run, f" A job killed on another machine frees the name in {LEASE_SECONDS} s.")
    mine = {"host": socket.gethostname(), "pid": os.getpid(), "id": uuid.uuid4().hex}
    if file.exists() and _is_live(file.read_json()):
        raise busy
    file.write_json(mine | {"renewed": time.time()})
    time.sleep(1)  # of two jobs that start together, the later write wins
    if file.read_json()["id"] != mine["id"]:
        raise busy
    released = threading.Event()

    def renew() -> None:
        while not released.wait(LEASE_SECONDS / 6):
            with suppress(OSError):
                file.write_json(mine | {"renewed": time.time()})

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        with suppress(OSError):
            file.delete()
