"""A real `mlflow models serve`, in an environment that has only what the model requires."""

import os
import subprocess
import sysconfig
import venv
from contextlib import contextmanager
from importlib.metadata import distribution
from pathlib import Path

import requests
from packaging.requirements import Requirement

from cluster.local.services import free_port, service
from tests.support import PATIENCE, write


def _with_dependencies(requirement, found):
    package = distribution(requirement.name)
    for extra in ("", *requirement.extras):
        if (package.name, extra) not in found:
            found[package.name, extra] = package
            for inner in map(Requirement, package.requires or ()):
                if not inner.marker or inner.marker.evaluate({"extra": extra}):
                    _with_dependencies(inner, found)
    return found


def fresh_environment(folder, requirements):
    """What pip would install from that file, linked from this environment to need no network."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
    found = {}
    for line in requirements.read_text().split():
        _with_dependencies(Requirement(line), found)
    for package in found.values():
        for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / name).exists():
                (site / name).symlink_to(package.locate_file(name))
    python = folder / "bin" / "python"
    write(folder / "bin" / "uvicorn", f'#!/bin/sh\nexec {python} -m uvicorn "$@"\n').chmod(0o755)
    return python


def run_in(python, code, *arguments):
    command = [python, "-I", "-c", code, *arguments]
    return subprocess.check_output(command, text=True, timeout=PATIENCE)


@contextmanager
def model_server(python, model):
    """Yields a function that posts to it."""
    port = free_port()
    command = ["env", "-u", "PYTHONPATH", f"PATH={python.parent}:{os.environ['PATH']}", python]
    command += ["-m", "mlflow", "models", "serve", "-m", model, "--env-manager", "local"]
    with service([*command, "--port", port], "Uvicorn running", cwd=python.parent):
        address = f"http://127.0.0.1:{port}/invocations"
        yield lambda **options: requests.post(address, timeout=PATIENCE, **options)
