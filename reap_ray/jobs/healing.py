"""Making a damaged run resumable again, from what survives of it.

A damaged file is set aside, and the run's status is wound back to the last thing that is still
whole. The ordinary resume then does the rest.
"""

import uuid
from contextlib import suppress

from reap_ray.backbones.backbone import Backbone
from reap_ray.common.errors import DamagedFileError, InputError
from reap_ray.common.progress import log
from reap_ray.common.seal import SEAL
from reap_ray.common.text import redact
from reap_ray.config.identity import recipe_differences, recipe_of
from reap_ray.config.schema import Job
from reap_ray.jobs.precision_choice import surviving_auto_precision
from reap_ray.runs.damage import damaged_files
from reap_ray.runs.data_summary import DataSummary
from reap_ray.runs.description import Code, Description, InputIdentity
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.history import rewrite_history
from reap_ray.runs.provenance import package_versions

_WORK = ("weights.safetensors", "results.json", "checkpoints/index.json", "trials", "predictions")


def heal(job: Job, run: RunFolder) -> None:
    if not run.was_begun:
        return
    damaged = _damaged(run)
    if "job.yaml" in damaged:
        _require_known_recipe(job, run, damaged)
    if "proposals.json" in damaged or _lacks_proposals(job, run):
        raise InputError(
            f"{run / 'proposals.json'} is missing or damaged, and the search cannot go on without "
            "it. Restore it, or pass --fresh to move the run aside and start again."
        )
    # A trial needs no job.yaml or run.json, since the sweep's own vouch for it.
    for trial in map(RunFolder, (run / "trials").children()):
        if trial.was_begun:
            _wind_back(trial, _damaged(trial))
    _wind_back(run, damaged)
    if "run.json" in damaged:
        _describe_anew(job, run)
    if "job.yaml" in damaged:
        run.write_job(job)


def _lacks_proposals(job: Job, run: RunFolder) -> bool:
    """An unfinished search has no checksums to show it."""
    try:
        has_them = bool(run.read("proposals"))
    except DamagedFileError:
        return True
    return job.sweep.search == "optuna" and not has_them and bool(run.trials())


def _damaged(run: RunFolder) -> list[str]:
    damaged = damaged_files(run)
    trained = run.weights.exists() or ("status.json" not in damaged and run.status.epochs_trained)
    if trained and not (run / SEAL).exists() and _trained_weights(run) is None:
        damaged.append(run.weights.name)
    return damaged


def _trained_weights(run: RunFolder) -> Backbone | None:
    with suppress(FileNotFoundError, DamagedFileError):
        return Backbone.read(run.weights)
    return None


def _require_known_recipe(job: Job, run: RunFolder, damaged: list[str]) -> None:
    recipe = {} if "run.json" in damaged else run.description.recipe
    is_same = recipe and not recipe_differences(recipe, recipe_of(job))
    if not is_same and any((run / name).exists() for name in _WORK):
        raise InputError(
            f"{run / 'job.yaml'} is missing or damaged, and nothing else shows that this job is "
            "the one that ran there. Restore it, or pass --fresh to move the run aside and start "
            "again."
        )


def _wind_back(run: RunFolder, damaged: list[str]) -> None:
    if not damaged:
        return
    for name in damaged:
        if not (run / name).exists():
            log.info(f"{run / name} is missing, and will be made again.")
            continue
        aside = run / ".damaged" / f"{uuid.uuid4().hex[:8]}-{name.replace('/', '-')}"
        aside.parent.make_folder()
        (run / name).move_to(aside)
        log.warning(
            f"{run / name} is not as it was written. It is now {aside}, and is made again. If "
            "nobody edited it, check the disk."
        )
    (run / SEAL).delete()
    if any(name.startswith(("metrics", "curves/")) for name in damaged):
        rewrite_history(run)
    if "status.json" in damaged or run.weights.name in damaged:
        # If the best epoch was kept, this is too low, and the checkpoint makes up the rest.
        weights = _trained_weights(run)
        run.update_status(epochs_trained=(weights and weights.origin.epoch) or 0, pruned=False)
    run.set_state("stopped")


def _describe_anew(job: Job, run: RunFolder) -> None:
    described = Description(
        id=uuid.uuid4().hex,
        code=Code(commit=None, hash="unknown"),
        versions=package_versions(),
        auto_precision=surviving_auto_precision(job, run, _trained_weights(run)),
        **dict(_surviving_identity(job, run)),
    )
    run.write("run", described.stored())


def _surviving_identity(job: Job, run: RunFolder) -> InputIdentity:
    """Of the inputs that trained weights depend on. Targets are simply scored again."""
    weights: dict[str, str] = {}
    data: dict[str, DataSummary] = {}
    for trial in run.trials():
        with suppress(DamagedFileError):
            weights |= trial.description.weights
            data |= trial.description.data
    if job.kind == "source" and run.has_results and (initial := run.results.initial):
        weights[redact(job.backbone.weights)] = initial[0].weights_fingerprint
    if (trained := _trained_weights(run)) and trained.origin.source:
        data[redact(job.training_set)] = trained.origin.source
    return InputIdentity(weights=weights, data=data)
