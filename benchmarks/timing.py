"""Interleaved runs, so that a machine's drift falls on every case alike."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import torch

from reap_ray.common.devices import peak_memory_bytes

Result = dict[str, Any]


@dataclass(frozen=True)
class Options:
    device: str
    rounds: int


def peak_gb(device: str) -> float:
    status = Path("/proc/self/status")
    if device == "cpu" and status.exists():  # unlike getrusage, this peak can be reset
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    return peak_memory_bytes(torch.device(device)) / 1e9


def _measure(case: Callable[[], object], device: str) -> tuple[float, float]:
    if device == "cuda":
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
    started = time.perf_counter()
    case()
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - started, peak_gb(device)


def compare(
    cases: Mapping[str, Callable[[], object]], options: Options, warm_up: bool = True
) -> list[Result]:
    """Speed-ups are against the first case, round by round."""
    for case in cases.values() if warm_up else ():
        case()
    rounds = [
        [_measure(case, options.device) for case in cases.values()] for _ in range(options.rounds)
    ]
    results = []
    for place, name in enumerate(cases):
        ratios = [each[0][0] / each[place][0] for each in rounds]
        results.append(
            {
                "case": name,
                "seconds": median(each[place][0] for each in rounds),
                "speed_up": median(ratios),
                "lowest": min(ratios),
                "highest": max(ratios),
                "peak_gb": max(each[place][1] for each in rounds),
            }
        )
    return results
