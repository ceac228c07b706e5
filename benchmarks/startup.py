"""How long `reap --help` takes."""

import subprocess
import sys

from benchmarks.timing import Options, Result, compare


def run(options: Options) -> list[Result]:
    command = [sys.executable, "-m", "reap_ray", "--help"]
    cases = {"reap --help": lambda: subprocess.run(command, check=True, capture_output=True)}
    (timed,) = compare(cases, Options("cpu", options.rounds))
    return [{key: timed[key] for key in ("case", "seconds")}]
