"""Which precision is the fastest on this machine."""

import os
from functools import cache
from pathlib import Path
from typing import Literal

import torch

from reap_ray.common.errors import InputError
from reap_ray.common.progress import log

Float = Literal["float32", "bfloat16"]
AUTO_VARIABLE = "REAP_AUTO_PRECISION"


def cpu_gains_from_bfloat16(cpuinfo: str) -> bool:
    """Intel's AVX512-BF16 multiplies at half of its float32 rate, so there only AMX counts."""
    words = set(cpuinfo.split())
    if "amx_bf16" in words:
        return torch.cpu._init_amx()  # a sandbox may show the units and withhold them
    return {"AuthenticAMD", "avx512_bf16"} <= words or {"asimd", "bf16"} <= words


@cache
def has_fast_bfloat16(device_type: str) -> bool:
    """On every GPU that is visible, or on the CPU, where torch needs Linux and oneDNN for it."""
    if device_type == "cuda":
        gpus = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
        return min((torch.cuda.get_device_capability(gpu)[0] for gpu in gpus), default=0) >= 8
    cpuinfo = Path("/proc/cpuinfo")
    is_possible = device_type == "cpu" and torch.backends.mkldnn.is_available() and cpuinfo.exists()
    return is_possible and cpu_gains_from_bfloat16(cpuinfo.read_text())


def imposed_precision() -> Float | None:
    """What the environment says that `auto` means, whatever the hardware."""
    value = os.environ.get(AUTO_VARIABLE) or None
    if value not in (None, "float32", "bfloat16"):
        raise InputError(f"{AUTO_VARIABLE} is '{value}'. Unset it, or use float32 or bfloat16.")
    return value  # type: ignore[return-value]


def fastest_precision(device: torch.device | str) -> Float:
    is_fast = has_fast_bfloat16(torch.device(device).type)
    return imposed_precision() or ("bfloat16" if is_fast else "float32")


def resolve_precision(choice: str, device: torch.device | str) -> str:
    return fastest_precision(device) if choice == "auto" else choice


def warn_of_slow_bfloat16(what: str, remedy: str) -> None:
    log.warning(f"{what} computes in bfloat16, which is slower than float32 here. {remedy}")
