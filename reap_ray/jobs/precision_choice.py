"""Deciding once, for a whole run, what `auto` stands for in its precision keys."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from reap_ray.backbones.backbone import Backbone
from reap_ray.common.errors import DamagedFileError
from reap_ray.common.precision import imposed_precision, warn_of_slow_bfloat16
from reap_ray.common.progress import log
from reap_ray.config.schema import Job
from reap_ray.jobs.platform import Platform
from reap_ray.runs.auto_precision import AutoPrecision
from reap_ray.runs.folder import RunFolder


def choose_auto_precision(
    resumed: RunFolder | None, trials: Sequence[Job], platform: Platform
) -> AutoPrecision:
    """What the resumed run began with, or else the fastest on the workers that are there."""
    recorded = resumed.description.auto_precision if resumed else "pending"
    if isinstance(recorded, AutoPrecision):
        return recorded
    devices = _devices(trials, platform)
    if recorded is None:  # as the release that began it computed
        training = _fastest(devices, platform) if devices == {"cuda"} else "float32"
        return AutoPrecision(training=training, features="float32")
    chosen = imposed_precision() or _fastest(devices, platform)
    return AutoPrecision(training=chosen, features=chosen)


def record_auto_precision(run: RunFolder, trials: Sequence[Job], platform: Platform) -> None:
    if trials[0].kind in ("analyze", "predict"):
        return
    described, auto = run.description, choose_auto_precision(run, trials, platform)
    if auto != described.auto_precision:
        run.write("run", described.updated(auto_precision=auto).stored())
    used = precisions_used(auto.settle(trials[0]))
    log.info(f"Precision: {describe_precisions(used)}")
    if "bfloat16" in used.values() and _fastest(_devices(trials, platform), platform) == "float32":
        warn_of_slow_bfloat16(
            str(run), "A run keeps the precision that it began with; a new one can use float32."
        )


def _devices(trials: Sequence[Job], platform: Platform) -> set[str]:
    by_choice = {trial.scaling.device: trial for trial in trials}
    return {platform.executor(trial).device for trial in by_choice.values()}


def _fastest(devices: set[str], platform: Platform) -> str:
    return "bfloat16" if all(map(platform.has_fast_bfloat16, devices)) else "float32"


def precisions_used(job: Job) -> dict[str, str]:
    tunes = any(setting.tunes for setting in job.eval.settings)
    return {
        **({"training": job.train.precision} if job.trains else {}),
        **({"fine-tuning": job.finetune.precision} if tunes else {}),
        "features": job.eval.precision,
    }


def describe_precisions(used: dict[str, str]) -> str:
    return ", ".join(f"{work} in {precision}" for work, precision in used.items())


def surviving_auto_precision(
    job: Job, run: RunFolder, trained: Backbone | None
) -> AutoPrecision | Literal["pending"] | None:
    """For a run that has lost its run.json, from its trials, its weights or its results."""
    for trial in run.trials():
        with suppress(DamagedFileError):
            return trial.description.auto_precision
    found = []
    if trained and trained.origin.recipe and job.train.precision == "auto":
        found.append(trained.origin.recipe.get("train.precision", "auto"))
    if run.has_results and job.eval.precision == "auto":
        rows = run.results.results
        found += [row.stored().get("precision", "auto") for row in rows[:1]]
    if "auto" in found:  # only earlier releases left it unsettled
        return None
    return AutoPrecision(training=found[0], features=found[-1]) if found else "pending"
