"""A mirror in a process of its own, which imports MLflow while the job imports torch."""

import multiprocessing
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

from reap_ray.common.location import Location
from reap_ray.common.progress import log, log_to_stderr
from reap_ray.common.scratch import remove_scratch_folders
from reap_ray.runs.folder import RunFolder
from reap_ray.tracking.environment import configure_mlflow
from reap_ray.tracking.mirror import Mirror
from reap_ray.tracking.store import Store

_SECONDS_TO_TIDY_UP = 1


class Courier:
    """After `mirroring`, it has the methods of a `Mirror`. Its process ends with this one."""

    def __enter__(self) -> Self:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end,), name="reap-tracking")
        with far_end:
            self._process.start()
        self._has_mirror = False
        return self

    def __exit__(self, *_: object) -> None:
        self._end()

    def mirroring(self, store: Store, run: RunFolder) -> Self:
        self._exchange((store, run))
        self._has_mirror = True
        return self

    def start(self) -> None:
        self._ask(Mirror.start)

    def close(self, backbone: Path | None = None) -> Location | None:
        return self._ask(Mirror.close, backbone)

    def print_links(self) -> None:
        self._ask(Mirror.print_links)

    def mark_stopped(self) -> None:
        self._ask(Mirror.mark_stopped)
        self._end()

    def _ask(self, method: Callable[..., object], *arguments: object) -> Any:
        return self._exchange((method, arguments))

    def _exchange(self, message: object) -> Any:
        if self._pipe.closed:
            return None
        try:
            self._pipe.send(message)
            return self._pipe.recv()
        except (EOFError, OSError):  # no failure of the tracker may reach the job
            self._pipe.close()
            log.warning(
                "The process that logs to the tracker has died. Nothing is lost: run the same "
                "command again, and the rest is delivered."
            )
            return None

    def _end(self) -> None:
        self._pipe.close()
        self._process.join(_SECONDS_TO_TIDY_UP if self._has_mirror else 0)
        self._process.kill()
        self._process.join()


def _serve(pipe: Connection) -> None:
    # These reach every process of a job, and this one must stay to mark the run as stopped.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    log_to_stderr()
    configure_mlflow()
    import_module("mlflow.store.tracking.sqlalchemy_store")
    with suppress(EOFError, OSError):
        mirror, answer = Mirror(*pipe.recv()), None
        while True:
            pipe.send(answer)
            method, arguments = pipe.recv()
            answer = method(mirror, *arguments)
    remove_scratch_folders()
    os._exit(0)  # a delivery may be waiting for a tracker that is down
