"""Every check that can fail a job before it starts, cheapest first."""

import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reap_ray.common.errors import InputError, first_line
from reap_ray.common.location import Location
from reap_ray.common.progress import log
from reap_ray.config.identity import has_grown
from reap_ray.config.schema import Job
from reap_ray.config.trials import representative_trials
from reap_ray.data import demo
from reap_ray.data.opening import check_path
from reap_ray.kinds.plugins import check_plugins
from reap_ray.runs import resuming
from reap_ray.runs.folder import RunFolder
from reap_ray.runtime import cluster
from reap_ray.runtime.inputs import Inputs, Library, data_paths
from reap_ray.runtime.loopback import cluster_address
from reap_ray.runtime.resources import Plan, plan_resources
from reap_ray.tracking.store import Store, TrackerDownError


@dataclass(frozen=True, kw_only=True)
class Checked:
    job: Job
    run: RunFolder
    store: Store
    plugins: list[Path]
    library: Library
    units: list[tuple[Job, Inputs]]
    """The job with its inputs; for a sweep, its trials with theirs."""
    plan: Plan | None
    """None if the run has nothing left to do."""

    def identity(self) -> dict[str, Any]:
        merged: dict[str, Any] = {"weights": {}, "data": {}}
        for _, inputs in reversed(self.units):
            for part, found in inputs.identity().items():
                merged[part] |= found
        return merged


def preflight(job: Job, fresh: bool = False) -> Checked:
    is_sweep = job.kind == "sweep"
    jobs = representative_trials(job) if is_sweep else [job]
    plugins = list(dict.fromkeys(path for each in jobs for path in check_plugins(each)))
    if job.kind == "evaluate" and not job.eval.targets:
        raise InputError("There is nothing to evaluate. Set eval.targets.")
    paths = dict.fromkeys((p, each.data.root) for each in jobs for p in data_paths(each, is_sweep))
    for path, root in paths:
        try:
            check_path(path, root)
        except InputError as error:
            is_optional = path == job.data.val and not is_sweep
            raise InputError(f"{error}{' Or set data.val=null.' * is_optional}") from None
    if any(path.startswith(demo.PREFIX) for path, _ in paths):
        log.info("This is a demo on small built-in data. Its scores say nothing about the method.")

    run, store = RunFolder.of(job), Store.of(job)
    require_writable(run.location.parent)
    resumes = run.exists and not fresh
    if resumes or not run.exists:
        resuming.require_same_recipe(job, run)
    plan = None
    if not (resumes and _is_finished(job, run)):
        if cluster_address():
            cluster.connect(plugins)
        capacity = cluster.capacity()
        plan = [plan_resources(each, capacity, len(jobs)) for each in jobs][0]  # noqa: RUF015

    library = Library()
    units = [(each, library.inputs(each, scores_val=is_sweep)) for each in jobs]
    checked = Checked(
        job=job, run=run, store=store, plugins=plugins, library=library, units=units, plan=plan
    )
    if resumes:
        resuming.require_same_inputs(checked.identity(), run)
        resuming.flag_changed_code(run, plugins)
    try:
        store.open()
    except TrackerDownError:
        if not resumes:  # then the address may simply be wrong
            raise
    if plan and cluster_address():
        require_visible(checked)
    return checked


def require_writable(storage: Location) -> None:
    probe = storage / f".probe-{uuid.uuid4().hex}"
    try:
        probe.write_bytes(b"probe")
        probe.delete()
    except OSError as error:
        raise InputError(
            f"Cannot write to the storage {storage}: {first_line(error)}. Set storage to a "
            "writable folder or bucket with free space."
        ) from None


def require_visible(checked: Checked) -> None:
    """From every node that the cluster has now."""
    folders = {f"the storage {checked.store.storage}": checked.store.storage}
    if database := checked.store.sqlite_file:
        folders[f"the SQLite tracker {database}"] = database.parent
    files = {
        f"the images at {images.file(0)}": images.file(0)
        for _, inputs in checked.units
        for images in inputs.sets.values()
    }
    cluster.require_shared(folders, files)


def _is_finished(job: Job, run: RunFolder) -> bool:
    has_failed_trials = any(trial.state == "failed" for trial in run.trials())
    return run.state == "finished" and not has_grown(run.read_job(), job) and not has_failed_trials
