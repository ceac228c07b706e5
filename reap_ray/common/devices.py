"""Precision and threads."""

import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from reap_ray.common.errors import InputError, ReapError


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """`auto` is bfloat16 on a GPU that has it in hardware, and float32 elsewhere."""
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    enabled = precision == "bfloat16" or (precision == "auto" and native)
    return torch.autocast(device.type, dtype=torch.bfloat16, enabled=enabled)


def local_device(choice: str) -> torch.device:
    if choice == "cuda" and not torch.cuda.is_available():
        raise InputError("This machine has no usable GPU. Set scaling.device=cpu or auto.")
    return torch.device("cuda" if choice != "cpu" and torch.cuda.is_available() else "cpu")


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def explain_out_of_memory(setting: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        exhausted = isinstance(error, (torch.OutOfMemoryError, MemoryError))
        if exhausted or "can't allocate memory" in str(error):
            raise ReapError(f"Out of memory. Lower {setting} and run again.") from None
        raise


def peak_memory_bytes(device: torch.device) -> int:
    """Of the GPU, or else of this process."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak
