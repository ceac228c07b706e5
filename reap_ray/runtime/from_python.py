"""A `predict` job from a script or a notebook."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from reap_ray.common.errors import InputError, ReapError
from reap_ray.config.loading import load_job
from reap_ray.runs.folder import RunFolder

PathLike = str | os.PathLike[str]


def label_images(
    classifier: PathLike,
    images: PathLike | Iterable[PathLike],
    *,
    settings: Mapping[str, Any] | None = None,
) -> str:
    """Run or resume the job `predict`, and return the folder of its Parquet files.

    `settings` takes job keys, such as `{"name": "march", "predict.embeddings": True}`.
    """
    listed = [images] if isinstance(images, str | os.PathLike) else images
    given = {"predict.classifier": classifier, "predict.images": list(listed)}
    overrides = [f"{key}={_as_text(value)}" for key, value in {**(settings or {}), **given}.items()]
    run = RunFolder.of(load_job("predict", overrides))
    # In a process of its own, since a job answers Ctrl-C by ending its process at once.
    command = [sys.executable, "-m", "reap_ray", "run", "predict", *overrides]
    lines = []
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as job:
        try:
            for line in job.stderr or ():
                sys.stderr.write(line)
                lines.append(line)
        finally:
            if job.poll() is None and sys.exception():
                job.terminate()
    if job.returncode:
        message = "".join(lines).rpartition("\nerror: ")[2].removeprefix("error: ").strip()
        raise (InputError if job.returncode == 2 else ReapError)(message)
    return (run / "predictions").uri


def _as_text(value: Any) -> str:
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    return json.dumps(value, default=os.fspath, ensure_ascii=False)
