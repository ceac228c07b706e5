"""Whole `reap run` commands with ViT-S/16 at 112 px, against an earlier release."""

import compileall
import os
import shutil
import site
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

import matplotlib as mpl
import torch
from safetensors.torch import save_file

from benchmarks.fixtures import vit_small, write_photos
from benchmarks.timing import Options, Result, compare
from reap_ray.runtime.variables import LOOPBACK, configure_process

_HERE = Path(__file__).parents[1]
_SOURCE = (
    "source backbone.image_size=112 data.source=source data.val=null eval.targets=[small] "
    "train.epochs=1 train.batch_size=32"
)
_EVALUATION = "evaluate backbone.image_size=112 eval.targets=[large]"
_numbers = count()


def _code_of(release: str, scratch: Path) -> Path:
    if Path(release, "reap_ray").is_dir():
        return Path(release).resolve()
    archive = scratch / "release.tar"
    command = ["git", "-C", _HERE, "archive", f"--output={archive}", "--end-of-options", release]
    if subprocess.run(command, capture_output=True).returncode:
        raise ValueError(f"--release {release} is no folder with reap_ray/, and no git revision.")
    shutil.unpack_archive(archive, scratch / "release")
    return scratch / "release"


@dataclass(frozen=True)
class _Installation:
    code: Path
    scratch: Path
    device: str

    def run(self, job: str, storage: str | None = None) -> None:
        """Under a new name, and by default in a new storage."""
        name = f"run{next(_numbers)}"
        settings = {
            "name": name,
            "storage": self.scratch / "runs" / (storage or name),
            "data.root": self.scratch,
            "backbone.weights": self.scratch / "vit.safetensors",
            "scaling.device": self.device,
        }
        words = [*job.split(), *(f"{key}={value}" for key, value in settings.items())]
        command = [sys.executable, "-m", "reap_ray", "run", *words]
        done = subprocess.run(
            command, cwd=self.code, env=self._environment(), capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"`reap run {job}` failed in {self.code}:\n{done.stderr}")

    def _environment(self) -> dict[str, str]:
        """Any release gets a Ray and a tracker of its own, on loopback."""
        elsewhere = ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "REAP_CACHE")
        return {name: value for name, value in os.environ.items() if name not in elsewhere} | {
            **LOOPBACK,
            "HOME": str(self.scratch),
            "PYTHONPATH": str(self.code),
            "PYTHONUSERBASE": site.getuserbase(),
            "MPLCONFIGDIR": mpl.get_cachedir(),
            "MLFLOW_DISABLE_TELEMETRY": "true",
        }


def _prepare(scratch: Path) -> None:
    import matplotlib.font_manager  # noqa: F401  # or the first command would list the fonts

    configure_process()
    (scratch / "ray_bootstrap_config.yaml").write_text("{}\n")  # or Ray asks who hosts it
    save_file(vit_small().tensors, scratch / "vit.safetensors")
    for name, classes, per_class in (("source", 8, 32), ("small", 5, 20), ("large", 10, 100)):
        write_photos(scratch / name, classes, per_class)


def run(options: Options) -> list[Result]:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        codes = {"Earlier release": _code_of(options.release, scratch), "This release": _HERE}
        for code in codes.values():
            compileall.compile_dir(code / "reap_ray", quiet=1)
        _prepare(scratch)

        def evaluate(installation: _Installation, afresh: bool) -> None:
            storage = "now" if installation.code == _HERE else "earlier"
            if afresh:
                shutil.rmtree(scratch / "runs" / storage, ignore_errors=True)
            installation.run(_EVALUATION, storage)

        commands = {
            "A small source job": partial(_Installation.run, job=_SOURCE),
            "The same on two workers": partial(
                _Installation.run, job=f"{_SOURCE} scaling.workers=2"
            ),
            "Evaluating 1,000 images": partial(evaluate, afresh=True),
            "The same, cached": partial(evaluate, afresh=False),
        }
        if options.device == "cuda" and torch.cuda.device_count() < 2:
            del commands["The same on two workers"]
        installed = {
            name: _Installation(code, scratch, options.device) for name, code in codes.items()
        }
        return [
            {"command": title, **{key: row[key] for key in row if key != "peak_gb"}}
            for title, command in commands.items()
            for row in compare(
                {name: partial(command, each) for name, each in installed.items()},
                Options("cpu", options.rounds),
                warm_up=False,
            )
        ]
