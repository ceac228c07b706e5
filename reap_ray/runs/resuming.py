"""Starting or resuming a run folder, and refusing to mix two recipes in one."""

import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reap_ray.common.errors import InputError, name_some
from reap_ray.common.progress import log
from reap_ray.config.identity import recipe_differences
from reap_ray.config.schema import Job
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.provenance import code_hash, describe_code


def require_same_recipe(job: Job, run: RunFolder) -> None:
    if run.exists:
        _refuse_differences(run, "another recipe", recipe_differences(run.read_job(), job))
    elif run.location.is_occupied() and not (run / "run.json").exists():
        raise InputError(f"{run} exists, and is not a run. Set another name.")


def require_same_inputs(identity: dict[str, Any], run: RunFolder) -> None:
    stored = run.read("run") if run.exists else identity
    changed = [
        f"the weights {name}"
        for name, fingerprint in identity["weights"].items()
        if stored["weights"].get(name, fingerprint) != fingerprint
    ] + [
        f"the images of {path}"
        for path, summary in identity["data"].items()
        if stored["data"].get(path, summary)["fingerprint"] != summary["fingerprint"]
    ]
    _refuse_differences(run, "other inputs", [f"{what} changed" for what in changed])


def _refuse_differences(run: RunFolder, what: str, differences: list[str]) -> None:
    if differences:
        listed = name_some(differences, 20, "\n  ")
        raise InputError(
            f"{run} was run with {what}:\n  {listed}\nSet another name, or pass --fresh to move "
            "that run aside and start again."
        )


def flag_changed_code(run: RunFolder, plugins: Sequence[Path]) -> bool:
    changed = run.exists and run.read("run")["code"]["hash"] != code_hash(plugins)
    if changed:
        log.warning(f"The code has changed since {run} started. Pass --fresh to start again.")
    return changed


def begin(
    job: Job, run: RunFolder, identity: dict[str, Any], plugins: Sequence[Path], **facts: Any
) -> None:
    """job.yaml comes last, since it is what makes the folder a run."""
    record = run.read("run") if run.exists else {"id": uuid.uuid4().hex, **describe_code(plugins)}
    if record["code"]["hash"] != code_hash(plugins):
        record["code_changed"] = code_hash(plugins)
    run.write("run", record | identity | facts)
    run.set_state("running")
    run.write_job(job)


def move_aside(run: RunFolder) -> None:
    if run.exists:
        aside = run.location.parent / f"{run.location.name}.{time.strftime('%Y%m%d-%H%M%S')}"
        run.location.move_to(aside)
        log.info(f"Moved the earlier run to {aside}")
