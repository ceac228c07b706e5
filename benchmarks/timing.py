"""Interleaved runs, so that a machine's drift falls on every case alike."""

import multiprocessing
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import torch

from reap_ray.common.devices import peak_memory_bytes
from reap_ray.common.precision import fastest_precision

Result = dict[str, Any]
Case = Callable[[], object]
LAST_RELEASE = "06d90b5"
_built: list[Case] = []


@dataclass(frozen=True)
class Options:
    device: str
    rounds: int
    release: str = LAST_RELEASE

    @property
    def precisions(self) -> list[str]:
        """Of the baselines, with ours first. Emulated bfloat16 is left out: it can take hours."""
        return list(dict.fromkeys([fastest_precision(self.device), "float32"]))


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
    return _summarise(list(cases), rounds)


def own_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def compare_apart(builders: Mapping[str, Callable[[], Case]], options: Options) -> list[Result]:
    """`compare`, with each case built in a process of its own, which has its own allocator."""
    with ExitStack() as stack:
        processes = [stack.enter_context(own_process()) for _ in builders]
        pairs = zip(processes, builders.values(), strict=True)
        for building in [process.submit(_build, builder) for process, builder in pairs]:
            building.result()
        _, *rounds = (
            [process.submit(_measure_built, options.device).result() for process in processes]
            for _ in range(1 + options.rounds)
        )
    return _summarise(list(builders), rounds)


def _build(builder: Callable[[], Case]) -> None:
    _built.append(builder())


def _measure_built(device: str) -> tuple[float, float]:
    if device == "cpu":
        return _measure(_built[0], device)
    # The cases would not fit on one GPU together, so each claims its memory anew, off the clock.
    _built[0]()
    measured = _measure(_built[0], device)
    torch.cuda.empty_cache()
    return measured


def with_ratio_to_float32(results: list[Result]) -> list[Result]:
    """A second speed-up, where the first is against a baseline in bfloat16."""
    slow = [each["seconds"] for each in results[1:] if each["case"] == "Baseline, float32"]
    return [
        each | {"against_float32": slow[0] / each["seconds"]} if slow else each for each in results
    ]


def _summarise(names: list[str], rounds: list[list[tuple[float, float]]]) -> list[Result]:
    results = []
    for place, name in enumerate(names):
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
