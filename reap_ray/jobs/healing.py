"""Making a damaged run resumable again, from what survives of it.

A damaged file is set aside, and the run's status is wound back to the last thing that is still
whole. The ordinary resume then does the rest.
"""

import uuid
from collections.abc import Callable
from contextlib import suppress

from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.weights.sources import read_backbone
from reap_ray.common.errors import DamagedFileError, InputError
from reap_ray.common.progress import log
from reap_ray.common.seal import SEAL, broken_files
from reap_ray.common.text import redact
from reap_ray.config.identity import recipe_differences, recipe_of
from reap_ray.config.schema import Job
from reap_ray.runs.auto_precision import AutoPrecision, Unsettled
from reap_ray.runs.data_summary import DataSummary
from reap_ray.runs.description import Code, Description
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.history import rewrite_history
from reap_ray.runs.provenance import package_versions
from reap_ray.runs.status import WITH_RESULTS, Status

_WORK = ("weights.safetensors", "results.json", "checkpoints/index.json", "trials", "predictions")


def heal(job: Job, run: RunFolder) -> None:
    if not run.was_begun:
        return
    damaged = damaged_files(run)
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
            _wind_back(trial, damaged_files(trial))
    _wind_back(run, damaged)
    if "run.json" in damaged:
        run.write("run", _surviving_description(job, run).stored())
    if "job.yaml" in damaged:
        run.write_job(job)


def damaged_files(run: RunFolder) -> list[str]:
    """By their checksums. Without those, as in an unfinished run, each must at least be read."""
    if (broken := broken_files(run.location)) is not None:
        return broken
    damaged = []

    def check(name: str, read: Callable[[], object]) -> bool:
        with suppress(DamagedFileError):
            if (run / name).exists():
                read()
                return True
        damaged.append(name)
        return False

    check("job.yaml", run.read_job)
    check("run.json", lambda: run.description)
    status = run.status if check("status.json", lambda: run.status) else Status()
    if run.weights.exists() or status.epochs_trained:
        check(run.weights.name, lambda: read_backbone(run.weights))
    has_ended = run.has_results or status.state in WITH_RESULTS
    if has_ended and check("results.json", lambda: run.results):
        for row in run.results.all_rows():
            if not row.episodes_file.startswith("trials/"):
                check(row.episodes_file, (run / row.episodes_file).read_table)
    return damaged


def _lacks_proposals(job: Job, run: RunFolder) -> bool:
    """An unfinished search has no checksums to show it."""
    try:
        has_them = bool(run.read("proposals"))
    except DamagedFileError:
        return True
    return job.sweep.search == "optuna" and not has_them and bool(run.trials())


def _trained_weights(run: RunFolder) -> Backbone | None:
    with suppress(FileNotFoundError, DamagedFileError):
        return read_backbone(run.weights)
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


def _surviving_description(job: Job, run: RunFolder) -> Description:
    """With the inputs that trained weights depend on. Targets are simply scored again."""
    weights: dict[str, str] = {}
    data: dict[str, DataSummary] = {}
    trained = _trained_weights(run)
    auto_precision = _precision_shown(job, run, trained)
    for trial in run.trials():
        with suppress(DamagedFileError):
            described = trial.description
            weights |= described.weights
            data |= described.data
            auto_precision = described.auto_precision
    if job.kind == "source" and run.has_results and (initial := run.results.initial):
        weights[redact(job.backbone.weights)] = initial[0].weights_fingerprint
    if trained and trained.origin.source:
        data[redact(job.training_set)] = trained.origin.source
    return Description(
        id=uuid.uuid4().hex,
        code=Code(commit=None, hash="unknown"),
        versions=package_versions(),
        weights=weights,
        data=data,
        auto_precision=auto_precision,
    )


def _precision_shown(
    job: Job, run: RunFolder, trained: Backbone | None
) -> AutoPrecision | Unsettled:
    """What `auto` stood for, going by the weights and the results."""
    found = []
    if trained and trained.origin.recipe and job.train.precision == "auto":
        found.append(trained.origin.recipe["train.precision"])
    if run.has_results and job.eval.precision == "auto":
        found += [row.precision for row in run.results.results[:1]]
    return AutoPrecision(training=found[0], features=found[-1]) if found else "pending"
