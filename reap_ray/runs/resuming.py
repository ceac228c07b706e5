"""Starting or resuming a run folder, and refusing to mix two recipes in one."""

import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reap_ray.common.errors import InputError, name_some
from reap_ray.common.progress import log
from reap_ray.common.seal import SEAL
from reap_ray.config.identity import recipe_differences, recipe_of
from reap_ray.config.schema import Job
from reap_ray.runs.description import Description, InputIdentity
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.provenance import code_hash, describe_code, package_versions


def require_same_recipe(job: Job, run: RunFolder, has_text_tower: bool = False) -> None:
    stored = run.read_job()
    differences = recipe_differences(recipe_of(stored), recipe_of(job), has_text_tower)
    if len(differences) == 1 and differences[0].startswith("train.schedule_epochs"):
        raise InputError(
            f"The cosine schedule of {run} ends at epoch {stored.train.horizon}. To go on at its "
            f"rates, set train.schedule_epochs={stored.train.horizon}; for another schedule, set "
            "another name."
        )
    if differences == [f"eval.names: {stored.eval.names} -> {job.eval.names}"]:
        differences[0] += f" (set eval.names={stored.eval.names} to go on with that run)"
    _refuse_differences(run, "another recipe", differences)


def require_same_inputs(identity: InputIdentity, run: RunFolder) -> None:
    stored = run.description
    changed = [
        f"the weights {name}"
        for name, fingerprint in identity.weights.items()
        if stored.weights.get(name, fingerprint) != fingerprint
    ] + [
        f"the images of {path}"
        for path, summary in identity.data.items()
        if stored.data.get(path, summary).fingerprint != summary.fingerprint
    ]
    _refuse_differences(run, "other inputs", [f"{what} changed" for what in changed])


def _refuse_differences(run: RunFolder, what: str, differences: list[str]) -> None:
    if differences:
        listed = name_some(differences, 20, "\n  ")
        raise InputError(
            f"{run} was run with {what}:\n  {listed}\nSet another name, or pass --fresh to move "
            "that run aside and start again."
        )


def warn_of_changed_code(run: RunFolder, plugins: Sequence[Path]) -> None:
    if run.description.code.hash != code_hash(plugins):
        log.warning(f"The code has changed since {run} started. Pass --fresh to start again.")


def begin(
    job: Job, run: RunFolder, identity: InputIdentity, plugins: Sequence[Path], **facts: Any
) -> None:
    """`facts` are fields of Description. job.yaml comes last, since it makes the folder a run."""
    code = describe_code(plugins)
    (run / SEAL).delete()
    if (run / "run.json").exists():
        described = run.description.updated(**dict(identity))
    else:
        own_id, versions = uuid.uuid4().hex, package_versions()
        described = Description(
            id=own_id, code=code, versions=versions, auto_precision="pending", **dict(identity)
        )
    if described.code.hash != code.hash:
        described = described.updated(code_changed=code.hash)
    run.write("run", described.updated(recipe=recipe_of(job), **facts).stored())
    (run / "progress.json").delete()
    run.set_state("running")
    run.write_job(job)


def move_aside(run: RunFolder) -> None:
    if run.was_begun:
        aside = run.location.parent / f"{run.location.name}.{time.strftime('%Y%m%d-%H%M%S')}"
        run.location.move_to(aside)
        log.info(f"Moved the earlier run to {aside}")
