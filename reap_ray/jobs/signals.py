"""Ending at once on Ctrl-C or SIGTERM. `ray job stop` allows 3 s."""

import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from types import FrameType
from typing import NoReturn

import psutil

from reap_ray.common.scratch import remove_scratch_folders

_STOPS = (signal.SIGINT, signal.SIGTERM)


def until_signalled(work: Callable[[], None], on_stop: Callable[[], None]) -> None:
    """Work runs off the main thread, where Train and Tune would install handlers of their own."""
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            work()
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    def handle(number: int, frame: FrameType | None) -> None:
        for stop in _STOPS:
            signal.signal(stop, signal.SIG_IGN)
        on_stop()
        exit_at_once()

    earlier = [signal.signal(number, handle) for number in _STOPS]
    threading.Thread(target=run, daemon=True).start()
    try:
        while not outcome.done():
            wait([outcome], timeout=0.2)  # a signal may arrive on any thread
        outcome.result()
    finally:
        for number, handler in zip(_STOPS, earlier, strict=True):
            signal.signal(number, handler)


def exit_at_once() -> NoReturn:
    """A cluster's workers end with their driver, but an embedded Ray would wait a minute for it."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.kill()
    remove_scratch_folders()
    os._exit(1)
