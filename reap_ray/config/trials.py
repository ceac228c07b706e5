"""The points of a sweep, and the job that each one runs."""

import itertools
import math
import random
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from reap_ray.common.errors import InputError
from reap_ray.common.keys import content_key
from reap_ray.common.text import redact
from reap_ray.config.loading import SECTIONS, with_values
from reap_ray.config.schema import DataConfig, Distribution, Job, SweepConfig

MAX_TRIALS = 10_000
_UNSWEPT = ("kind", "name", "storage", "tracking", "sweep", "analyze", "distil")
_LONGEST_NAME = 120


@dataclass(frozen=True)
class Point:
    values: dict[str, Any]
    """Of the grid and the space."""
    arm: str | None = None

    @property
    def label(self) -> str:
        last_parts = [key.rsplit(".", 1)[-1] for key in self.values]
        keys = last_parts if len(set(last_parts)) == len(last_parts) else list(self.values)
        pairs = [f"{key}={value}" for key, value in zip(keys, self.values.values(), strict=True)]
        return redact(",".join([self.arm, *pairs] if self.arm else pairs)) or "default"

    @property
    def folder_name(self) -> str:
        safe = re.sub(r"[^A-Za-z0-9_.,=+-]+", "_", self.label).lstrip("_.,=+-")[:_LONGEST_NAME]
        return safe if safe == self.label else f"{safe or 'trial'}-{content_key(self.label)[:6]}"


def rounded(values: Mapping[str, Any], sweep: SweepConfig) -> dict[str, Any]:
    """Sampled numbers keep four digits, so that a trial's name says exactly what it ran."""
    return {
        key: float(f"{values[key]:.4g}") if space.uniform or space.loguniform else values[key]
        for key, space in sweep.space.items()
    }


def _sample(space: Distribution, rng: random.Random) -> Any:
    if space.uniform:
        return rng.uniform(*space.uniform)
    if space.loguniform:
        return math.exp(rng.uniform(*map(math.log, space.loguniform)))
    return rng.randint(*space.integers) if space.integers else rng.choice(space.choice or [])


def fixed_points(job: Job) -> list[Point]:
    """Arms × grid × random samples. More samples extend the list, and change none of it."""
    sweep, rng = job.sweep, random.Random(job.seed)
    samples = sweep.samples if sweep.space else 1
    factors = [*map(len, sweep.grid.values()), len(sweep.arms) or 1, len(sweep.seeds) or 1, samples]
    if math.prod(factors) > MAX_TRIALS:
        raise InputError(
            f"The sweep has {math.prod(factors):,} trials; the limit is {MAX_TRIALS:,}. Shrink it."
        )
    drawn = [
        rounded({key: _sample(space, rng) for key, space in sweep.space.items()}, sweep)
        for _ in range(samples)
    ]
    arms: list[str | None] = [*sweep.arms] or [None]
    points = (
        Point(dict(zip(sweep.grid, cell, strict=True)) | sample, arm)
        for sample, arm, cell in itertools.product(
            drawn, arms, itertools.product(*sweep.grid.values())
        )
    )
    return list({point.label: point for point in points}.values())


def trial_jobs(job: Job, point: Point) -> list[Job]:
    """One per seed, all on the same episodes."""
    changes = [*(job.sweep.arms[point.arm] if point.arm else {}).items(), *point.values.items()]
    unswept = (*_UNSWEPT, "data") if job.distils else _UNSWEPT  # the teacher labels them once
    for key, _ in changes:
        if key.split(".")[0] in unswept:
            raise InputError(f"'{key}' belongs to the whole sweep. Set it outside sweep.")
    base = job.model_copy(
        update={
            "kind": "distil" if job.distils else "source",
            "sweep": SweepConfig(),
            "episode_seed": job.seed_of_episodes,
            "selected_on_target": job.sweep.select_on_target or job.selected_on_target,
        }
    )
    try:
        trial = with_values(base, [*changes, ("name", point.folder_name)])
    except InputError as error:
        raise InputError(f"In the trial {point.label}: {error}") from None
    seeds = job.sweep.seeds
    return [with_values(trial, {"seed": s, "name": f"{trial.name},seed={s}"}) for s in seeds] or [
        trial
    ]


def swept_keys(job: Job) -> list[str]:
    """The keys whose values are each trial's own."""
    sweep, keys = job.sweep, ["seed"] * bool(job.sweep.seeds)
    choices = sweep.grid | {key: space.choice or [None] for key, space in sweep.space.items()}
    pairs = [(key, value) for key, values in choices.items() for value in values]
    for key, value in (*pairs, *(pair for arm in sweep.arms.values() for pair in arm.items())):
        keys += [f"{key}.{inner}" for inner in value or {}] if key in SECTIONS else [key]
    return list(dict.fromkeys(keys)) if job.kind == "sweep" else []


def scores_validation(sweep: Job, trial: Job) -> bool:
    """A trial that neither trains nor is chosen on `data.val` does without the default set."""
    is_default = trial.data.val == DataConfig().val
    is_unused = sweep.sweep.select_on_target and not trial.trains and is_default
    return sweep.kind == "sweep" and not is_unused


def representative_trials(job: Job) -> list[Job]:
    """Every trial that is known in advance, and for Optuna each edge of its space."""
    sweep = job.sweep
    if not (sweep.grid or sweep.arms or sweep.space or sweep.seeds):
        raise InputError(
            "Nothing is swept. Set sweep.grid, sweep.arms, sweep.space or sweep.seeds."
        )
    if both := sweep.grid.keys() & sweep.space.keys():
        raise InputError(
            f"{min(both)} is in sweep.grid and in sweep.space. Remove one, as with sweep.grid={{}}."
        )
    if sweep.search == "optuna" and (sweep.grid or sweep.arms or not sweep.space):
        raise InputError(
            "Optuna searches sweep.space alone. Set it, with sweep.grid={} and no arms."
        )
    points = fixed_points(job)
    if sweep.search == "optuna":
        points += [
            Point(points[0].values | {key: edge})
            for key, space in sweep.space.items()
            for edge in space.choice or space.uniform or space.loguniform or space.integers or ()
        ]
    trials = [trial for point in points for trial in trial_jobs(job, point)]
    for trial in trials:
        if sweep.select_on_target not in (None, *trial.eval.targets):
            raise InputError(
                f"sweep.select_on_target={sweep.select_on_target} is not in eval.targets."
            )
        needs_val = (sweep.asha and trial.trains) or not sweep.select_on_target
        if needs_val and not (trial.val_sets or trial.distils):
            raise InputError("A sweep compares its trials on data.val. Set it.")
    return trials
