"""`make gpu-check`: all that needs a GPU, in one report. Without a GPU, it is a rehearsal."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import joblib
import torch

from benchmarks.markdown import describe_machine
from cluster.local.services import Service
from reap_ray.common.devices import gpu_problem
from reap_ray.common.location import Location
from reap_ray.runs.provenance import code_commit

_ROOT = Path(__file__).parents[1]
_REPORT = _ROOT / "gpu-check.md"
_SECONDS_IN_ALL, _SECONDS_FOR_TESTS = 570, 360
_MOST_TEST_PROCESSES = 4


class _Outcome(NamedTuple):
    name: str
    verdict: str
    seconds: float
    output: str


def _run(name: str, module: list[str], limit: float) -> _Outcome:
    print(f"{name}…", flush=True)
    started, offline = time.monotonic(), os.environ | {"HF_HUB_OFFLINE": "1"}
    with Service([sys.executable, "-m", *module], offline, cwd=_ROOT) as process:
        try:
            verdict = "FAILED" if process.wait(limit) else "passed"
        except subprocess.TimeoutExpired:
            verdict = "OUT OF TIME"
        return _Outcome(name, verdict, time.monotonic() - started, process.output().strip())


def _steps(on_gpu: bool) -> dict[str, list[str]]:
    processes = min(_MOST_TEST_PROCESSES, joblib.cpu_count())
    tests = f"pytest -m gpu -q -rapfs --tb=short --disable-warnings -n {processes} --dist worksteal"
    bench = f"benchmarks --rounds {5 if on_gpu else 1} --only"
    return {
        "Tests, a killed job and a sweep": f"{tests} --ignore tests/cluster".split(),
        "The training step": f"{bench} source_step".split(),
        "Features": f"{bench} features".split(),
    }


def _introduction(problem: str | None) -> str:
    machine = f"Commit {code_commit()}, on {describe_machine('cpu' if problem else 'cuda')}"
    if problem:
        return f"**This is a rehearsal, and nothing ran on a GPU.** {problem}\n\n{machine}"
    count = torch.cuda.device_count()
    nccl = (
        "The killed job asks for two, over NCCL."
        if count > 1
        else "NCCL needs two, so it did not run."
    )
    return f"{machine} CUDA is {torch.version.cuda}, with {count} GPU(s). {nccl}"


def _summary(problem: str | None, outcomes: list[_Outcome]) -> str:
    rows = [f"| {each.name} | {each.verdict} | {each.seconds:.0f} |" for each in outcomes]
    table = "\n".join(["| Step | Outcome | Seconds |", "|---|---|---|", *rows])
    return f"{_introduction(problem)}\n\n{table}"


def main() -> None:
    deadline, problem = time.monotonic() + _SECONDS_IN_ALL, gpu_problem()
    if problem and torch.cuda.device_count():
        sys.exit(f"This machine has a GPU that torch cannot use. {problem}")
    outcomes = []
    for name, module in _steps(on_gpu=not problem).items():
        left = max(0, deadline - time.monotonic())
        outcomes.append(_run(name, module, left if outcomes else _SECONDS_FOR_TESTS))
    summary = _summary(problem, outcomes)
    details = [f"## {each.name}\n\n````text\n{each.output}\n````" for each in outcomes]
    Location.of(_REPORT).write_bytes("\n\n".join(["# GPU check", summary, *details, ""]).encode())
    print(f"\n{summary}\n\nThe report is {_REPORT}")
    sys.exit(any(each.verdict != "passed" for each in outcomes))


if __name__ == "__main__":
    main()
