"""One live job per name."""

import fcntl
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from reap_ray.common.errors import DamagedFileError, InputError
from reap_ray.common.location import Location
from reap_ray.runs.folder import RunFolder

LEASE_SECONDS = 60


def _lock_of(run: RunFolder) -> Location:
    """Outside the run's folder, which starting afresh moves aside."""
    return run.location.parent / ".locks" / run.location.name


@contextmanager
def exclusive(run: RunFolder, on_loss: Callable[[], object] = lambda: None) -> Iterator[None]:
    """`on_loss` is called, from another thread, if another job takes over an expired lease."""
    file = _lock_of(run)
    with _file_lock(file, run) if file.is_local else _lease(file, run, on_loss):
        yield


def is_live(run: RunFolder) -> bool:
    """Whether a job holds it now. Asking writes nothing."""
    file = _lock_of(run)
    if not file.is_local:
        return _is_current(_read_lease(file))
    try:
        with Path(file.path).open("rb") as handle:
            fcntl.flock(handle, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, FileNotFoundError) as error:
        return isinstance(error, BlockingIOError)
    return False


def live_names(storage: Location) -> list[str]:
    """Of every job that is live, even one that is still checking its inputs."""
    names = (lock.name for lock in (storage / ".locks").children())
    return [name for name in names if is_live(RunFolder(storage / name))]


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
        lock.acquire(timeout=0.5)  # `is_live` holds it for an instant
    except Timeout:
        raise _in_use(run) from None
    try:
        yield
    finally:
        lock.release()


def _read_lease(file: Location) -> dict:
    with suppress(FileNotFoundError, DamagedFileError):
        return dict(file.read_json())
    return {}


def _is_current(lease: dict) -> bool:
    if not lease or time.time() - lease["renewed"] > LEASE_SECONDS:
        return False
    try:
        is_here = lease["host"] == socket.gethostname()
        return not is_here or psutil.Process(lease["pid"]).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def _lease(file: Location, run: RunFolder, on_loss: Callable[[], object]) -> Iterator[None]:
    """Object stores have no locks, so the holder renews a file until it ends."""
    busy = _in_use(run, f" A job killed on another machine frees the name in {LEASE_SECONDS} s.")
    mine = {"host": socket.gethostname(), "pid": os.getpid(), "id": uuid.uuid4().hex}
    if _is_current(_read_lease(file)):
        raise busy
    file.write_json(mine | {"renewed": time.time()})

    def is_taken() -> bool:
        return bool(_read_lease(file).get("id", mine["id"]) != mine["id"])

    time.sleep(1)  # of two jobs that start together, the later write wins
    if is_taken():
        raise busy
    released = threading.Event()

    def renew() -> None:
        while not released.wait(LEASE_SECONDS / 6):
            with suppress(OSError):
                if is_taken():
                    on_loss()
                    return
                file.write_json(mine | {"renewed": time.time()})

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        with suppress(OSError):
            if not is_taken():
                file.delete()
