"""Devices, their memory, and threads."""

import re
import resource
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

from reap_ray.common.errors import InputError, ReapError
from reap_ray.common.progress import log

_OLDEST_DRIVER = {"11": "450", "12": "525", "13": "580"}


class _Kernels(NamedTuple):
    kind: str
    """`sm` is machine code, and `compute` is PTX, which the driver compiles for any later GPU."""
    capability: tuple[int, int]
    tag: str
    """`a` ties them to one capability, and `f` to one generation."""

    def run_on(self, gpu: tuple[int, int]) -> bool:
        if self.tag == "a":
            return gpu == self.capability
        is_portable = self.kind == "compute" and not self.tag
        return gpu >= self.capability and (is_portable or gpu[0] == self.capability[0])


def gpu_problem() -> str | None:
    """Why torch cannot use this machine's GPUs. It counts them even when it cannot."""
    build, fix = torch.version.cuda, "docs/clusters.md says how"
    if build is None and not torch.cuda.is_available():
        return f"This torch is built for CPUs alone. Install a CUDA build; {fix}."
    if not torch.cuda.device_count():
        return "No GPU is visible."
    if not torch.cuda.is_available():
        driver = _OLDEST_DRIVER.get(str(build).split(".")[0], "of its time")
        return (
            f"This torch is built for CUDA {build}, which needs NVIDIA's driver {driver} or later. "
            f"Upgrade the driver, or install torch and torchvision for an older CUDA; {fix}."
        )
    listed = re.findall(r"(sm|compute)_(\d+)(\d)([af]?)", str(torch.cuda.get_arch_list()))
    built = [_Kernels(kind, (int(major), int(minor)), tag) for kind, major, minor, tag in listed]
    count = torch.cuda.device_count()
    for index, gpu in enumerate(map(torch.cuda.get_device_capability, range(count))):
        if built and not any(kernels.run_on(gpu) for kernels in built):
            age = "an older" if gpu < min(each.capability for each in built) else "a newer"
            return (
                f"This torch has no kernels for GPU {index}, of compute capability {gpu[0]}."
                f"{gpu[1]}. Install torch and torchvision for {age} CUDA; {fix}."
            ) + " Or leave that one out of CUDA_VISIBLE_DEVICES." * (count > 1)
    return None


def usable_gpus() -> int:
    return 0 if gpu_problem() else torch.cuda.device_count()


def require_usable_gpu() -> None:
    if problem := gpu_problem():
        raise InputError(
            f"{socket.gethostname()} has no usable GPU. {problem} Or set scaling.device=cpu."
        )


def local_device(choice: str) -> torch.device:
    """`auto` says why, if it passes over GPUs that are there."""
    if choice == "cuda":
        require_usable_gpu()
    elif choice == "cpu" or not torch.cuda.device_count():
        return torch.device("cpu")
    elif problem := gpu_problem():
        log.warning(f"Running on the CPU, though this machine has a GPU. {problem}")
        return torch.device("cpu")
    return torch.device("cuda")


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
