"""Results as the tables of docs/results.md."""

import platform
import re
from pathlib import Path

import torch

from benchmarks.timing import Result
from reap_ray.common.precision import fastest_precision

_HEADINGS = {
    "speed_up": "Speed-up",
    "images_per_second": "Images/s",
    "ms_per_image": "ms an image",
    "gflops": "GFLOP/s",
    "peak_gb": "Peak GB",
    "pack_gb": "Pack, GB",
    "index_mb": "Index, MB",
    "own_mb_a_process": "Own MB a process",
}
_RANGE = ("lowest", "highest")


def describe_machine(device: str) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    hardware = f"{torch.get_num_threads()} core(s) of {named[1] if named else platform.machine()}"
    if device == "cuda":
        hardware = f"{torch.cuda.get_device_name()} and {hardware}"
    return f"{hardware}, with torch {torch.__version__}. `auto` is {fastest_precision(device)}."


def markdown_table(results: list[Result]) -> str:
    keys = [key for key in dict.fromkeys(k for row in results for k in row) if key not in _RANGE]
    rows = [[_HEADINGS.get(key, key.replace("_", " ").capitalize()) for key in keys]]
    rows += [[_cell(row, key) for key in keys] for row in results]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(keys) + "|", *lines[1:]])


def _cell(row: Result, key: str) -> str:
    value = row.get(key, "")
    if not isinstance(value, float):
        return str(value)
    if key.startswith(("speed_up", "against_")):
        if key == "speed_up" and row.get("lowest") != row.get("highest"):
            return f"{value:.2f}× ({row['lowest']:.2f} to {row['highest']:.2f})"
        return f"{value:.2f}×"
    if "share" in key:
        return f"{value:.0%}"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
