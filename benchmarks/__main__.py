"""Runs each benchmark in a process of its own, so that none inherits another's memory."""

import argparse
import json
import sys
import time
import traceback
from importlib import import_module

import torch

from benchmarks.markdown import describe_machine, markdown_table
from benchmarks.timing import LAST_RELEASE, Options, own_process

NAMES = (
    "source_step",
    "features",
    "finetune",
    "episodes",
    "commands",
    "decoding",
    "decoder_start",
    "startup",
)
ON_REQUEST = ("ray_epoch", "pack_memory", "suggest_memory", "onnx_latency")


def _parse() -> argparse.Namespace:
    parser, every = argparse.ArgumentParser(prog="make bench ARGS="), (*NAMES, *ON_REQUEST)
    parser.add_argument("--only", nargs="+", choices=every, default=NAMES)
    parser.add_argument(
        "--all", action="store_const", const=every, dest="only", help=f"add {', '.join(ON_REQUEST)}"
    )
    parser.add_argument("--rounds", type=int, default=3, help="interleaved runs of each case")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument(
        "--release", default=LAST_RELEASE, help="a folder or git revision to time commands against"
    )
    parser.add_argument("--json", action="store_true", help="print JSON on standard output")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def main() -> None:
    arguments, results = _parse(), {}
    options = Options(arguments.device, arguments.rounds, arguments.release)
    out, machine = sys.stderr if arguments.json else sys.stdout, describe_machine(options.device)
    print(machine, file=out, flush=True)
    for name in arguments.only:
        module, started = import_module(f"benchmarks.{name}"), time.monotonic()
        try:
            with own_process() as process:
                results[name] = process.submit(module.run, options).result()
        except Exception:  # the others still run
            traceback.print_exc()
            continue
        heading = f"## `{name}` ({time.monotonic() - started:.0f} s)"
        parts = ("", heading, "", module.__doc__, "", markdown_table(results[name]))
        print(*parts, sep="\n", file=out, flush=True)
    if arguments.json:
        facts = {"torch": torch.__version__, "threads": torch.get_num_threads(), **vars(options)}
        print(json.dumps({"machine": {"description": machine, **facts}, **results}, indent=1))
    if failed := [name for name in arguments.only if name not in results]:
        sys.exit(f"These benchmarks failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
