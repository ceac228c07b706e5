"""Processes that decode ahead of training."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

from reap_ray.common.allocator import keep_freed_memory
from reap_ray.common.errors import ReapError
from reap_ray.common.progress import log_to_stderr

Item = TypeVar("Item")
Loaded = TypeVar("Loaded")

# Libraries only: the fork server does not get this process's sys.path, and might find another
# copy of this package. Each fork runs the main script's imports, which in Ray's workers are Ray.
_LIBRARIES = """torch numpy.random pyarrow.compute pyarrow.parquet PIL.Image pydantic.main
    pydantic.fields filelock tenacity ray"""


def load_in_processes(
    load: Callable[[Item], Loaded], items: Iterable[Item], processes: int, pin_memory: bool
) -> Iterator[Loaded]:
    """`map(load, items)`, kept ahead of the consumer. With no processes, it is not kept ahead.

    The processes are forks of a fresh one that has imported the libraries, so they start together
    and share that memory. A fork of this one would inherit Ray's and the object store's threads,
    mid-lock. `load` must pickle small, or each start would wait for the one before.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([name for name in _LIBRARIES.split() if name in sys.modules])
    loader = DataLoader(
        _Loading(load),
        batch_size=None,
        sampler=items,
        num_workers=processes,
        collate_fn=_unchanged,
        pin_memory=pin_memory,
        worker_init_fn=_start_decoder,
        multiprocessing_context=context if processes else None,
        generator=torch.Generator(),
    )
    return map(_raise_if_error, loader)


class _Loading(Dataset):
    def __init__(self, load: Callable[[Any], Any]) -> None:
        self._load = load

    def __getitem__(self, item: Any) -> Any:
        try:
            return self._load(item)
        except ReapError as error:  # torch would bury its message in a traceback
            return error


def _unchanged(loaded: Any) -> Any:
    return loaded


def _raise_if_error(loaded: Any) -> Any:
    if isinstance(loaded, ReapError):
        raise loaded
    return loaded


def _start_decoder(_: int) -> None:
    keep_freed_memory()
    log_to_stderr()
    threading.Thread(target=_end_with_consumer, daemon=True).start()


def _end_with_consumer() -> None:
    """torch watches the parent, but that is the fork server, which outlives a killed consumer."""
    if consumer := multiprocessing.parent_process():
        consumer.join()
        os._exit(1)
