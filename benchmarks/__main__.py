"""Runs each benchmark in a process of its own, so that none inherits another's memory."""

import argparse
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module

from benchmarks.timing import Options

NAMES = (
    "source_step",
    "finetune",
    "episodes",
    "ray_epoch",
    "decoding",
    "decoder_start",
    "pack_memory",
    "startup",
    "onnx_latency",
)


def main() -> None:
    import torch

    parser = argparse.ArgumentParser(prog="make bench ARGS=")
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--rounds", type=int, default=3, help="interleaved runs of each case")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--json", action="store_true", help="print JSON on standard output")
    arguments = parser.parse_args()
    options, results = Options(arguments.device, arguments.rounds), {}
    for name in arguments.only:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results[name] = pool.submit(import_module(f"benchmarks.{name}").run, options).result()
        lines = [
            "  "
            + ", ".join(
                f"{k} {v:.4g}" if isinstance(v, float) else f"{k} {v}" for k, v in r.items()
            )
            for r in results[name]
        ]
        print(name, *lines, sep="\n", file=sys.stderr if arguments.json else sys.stdout, flush=True)
    if arguments.json:
        machine = {"torch": torch.__version__, "threads": torch.get_num_threads(), **vars(options)}
        print(json.dumps({"machine": machine, **results}, indent=1))


if __name__ == "__main__":
    main()
