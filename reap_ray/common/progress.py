"""Logs and progress, as plain lines on standard error that suit a terminal and a job log alike."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from reap_ray.common.text import duration, redact

log = logging.getLogger("reap_ray")


class _RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        label = "warning: " if record.levelno >= logging.WARNING else ""
        return redact(f"{self.formatTime(record, '%H:%M:%S')} {label}{super().format(record)}")


def log_to_stderr(level: int = logging.INFO) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_RedactingFormatter())
    log.handlers = [handler]
    log.setLevel(level)
    log.propagate = False


class Activity(NamedTuple):
    label: str
    done: int
    total: int
    eta_seconds: float | None
    time: float


_listener: ContextVar[Callable[[Activity], None] | None] = ContextVar("listener", default=None)


@contextmanager
def progress_to(listener: Callable[[Activity], None] | None) -> Iterator[None]:
    """Each Progress that is made inside tells `listener` when it starts and whenever it logs."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


class Progress:
    """Logs `label done/total` with an ETA, at most once in `every_seconds`."""

    def __init__(self, label: str, total: int, *, done: int = 0, every_seconds: float = 10) -> None:
        self._label, self._total, self._every_seconds = label, total, every_seconds
        self._done = self._done_at_start = done
        self._started = self._logged = time.monotonic()
        self._listener = _listener.get()
        self._tell(None)

    def skip(self, count: int) -> None:
        """Work that was found done, and so says nothing of the speed."""
        self._done += count
        self._done_at_start += count

    def advance(self, count: int = 1, note: str = "") -> None:
        self._done += count
        now = time.monotonic()
        finishes_long_step = self._done >= self._total and self._logged > self._started
        if count == 0 or not (finishes_long_step or now - self._logged >= self._every_seconds):
            return
        self._logged = now
        seconds_each = (now - self._started) / (self._done - self._done_at_start)
        eta = seconds_each * max(0, self._total - self._done)
        notes = ", ".join(filter(None, [note, f"ETA {duration(eta)}"]))
        log.info(f"{self._label} {self._done}/{self._total}, {notes}")
        self._tell(eta)

    def _tell(self, eta: float | None) -> None:
        if self._listener and self._total:
            self._listener(Activity(self._label, self._done, self._total, eta, time.time()))
