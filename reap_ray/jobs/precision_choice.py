"""Deciding once, for a whole run, what `auto` stands for in its precision keys."""

from collections.abc import Sequence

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
    if recorded == "gpu-training":
        training = _fastest(devices, platform) if devices == {"cuda"} else "float32"
        return AutoPrecision(training=training, features="float32")
    chosen = imposed_precision() or _fastest(devices, platform)
    return AutoPrecision(training=chosen, features=chosen)


def record_auto_precision(run: RunFolder, trials: Sequence[Job], platform: Platform) -> None:
    if not trials[0].extracts_features:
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
    return {
        **({"training": job.train.precision} if job.trains else {}),
        **({"fine-tuning": job.finetune.precision} if job.tunes else {}),
        "features": job.eval.precision,
    }


def describe_precisions(used: dict[str, str]) -> str:
    return ", ".join(f"{work} in {precision}" for work, precision in used.items())
