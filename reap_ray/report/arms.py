"""Runs grouped into arms: the rows of a table, each with one run per seed."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reap_ray.common.errors import DamagedFileError, InputError
from reap_ray.common.keys import content_key
from reap_ray.common.location import Location
from reap_ray.common.progress import log
from reap_ray.config.identity import NAME_KEYS, recipe_of
from reap_ray.config.settings import Setting
from reap_ray.runs.data_summary import DataSummary
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.glance import is_moved_aside, runs_in
from reap_ray.runs.objective import Objective, pooled
from reap_ray.runs.results import ResultRow, ScoredModel
from reap_ray.runs.statistics import (
    Estimate,
    episode_accuracies,
    estimate,
    mean_of_estimates,
    paired_difference,
)
from reap_ray.runs.status import WITH_RESULTS

Column = tuple[str, int, Setting]
"""Target, shots and setting."""


@dataclass
class Cell:
    rows: list[ResultRow] = field(default_factory=list)
    episodes: dict[str, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))
    """Each run's accuracies, grouped by the episodes that they are of."""

    def _by_episodes(self) -> dict[str, np.ndarray]:
        return {
            key: np.mean([run[: min(map(len, runs))] for run in runs], axis=0)
            for key, runs in self.episodes.items()
        }

    @property
    def accuracy(self) -> Estimate:
        return mean_of_estimates([estimate(values) for values in self._by_episodes().values()])

    def minus(self, other: "Cell") -> Estimate | None:
        """None unless the two share episodes."""
        mine, theirs = self._by_episodes(), other._by_episodes()
        pairs = [paired_difference(mine[key], theirs[key]) for key in mine if key in theirs]
        return mean_of_estimates(pairs) if pairs else None


@dataclass(eq=False)
class Arm:
    name: str
    model: ScoredModel | None = None
    data: dict[str, DataSummary] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)
    """What a sweep set."""
    cells: dict[Column, Cell] = field(default_factory=lambda: defaultdict(Cell))
    start: "Arm | None" = None
    """The weights that it began with, scored in the same way."""
    runs: list[RunFolder] = field(default_factory=list)
    """One per seed."""
    objective: Objective | None = None
    objective_of_start: Objective | None = None
    selected_on_target: str | None = None
    pruned: bool = False

    @property
    def title(self) -> str:
        notes = ["stopped early"] if self.pruned else []
        if self.selected_on_target:
            notes.append(f"selected on target {self.selected_on_target}")
        return f"{self.name} ({'; '.join(notes)})" if notes else self.name

    def cells_at(self, shots: int, setting: Setting) -> list[Cell]:
        return [cell for column, cell in self.cells.items() if column[1:] == (shots, setting)]

    def add(self, run: RunFolder, rows: Sequence[ResultRow]) -> None:
        for row in rows:
            cell = self.cells[row.target, row.shots, row.setting]
            cell.rows.append(row)
            cell.episodes[row.episodes_key].append(episode_accuracies(run, row))


def finished_runs_in(storage: Location) -> list[RunFolder]:
    """But for those that were moved aside."""
    runs = [run for run in runs_in(storage) if not is_moved_aside(run)]
    return [run for run in runs if _is_reportable(run)]


def _is_reportable(run: RunFolder) -> bool:
    """Says why, if it is not."""
    try:
        if (state := run.state) not in WITH_RESULTS:
            log.warning(f"Leaving out {run}, which is {state or 'without a status'}. Run its job.")
            return False
        if run.read_job().kind != "sweep" and run.description:
            for row in run.results.all_rows():
                episode_accuracies(run, row)
    except (InputError, FileNotFoundError) as error:
        log.warning(f"Leaving out {run}: {error}")
        return False
    return True


def collect_arms(runs: list[RunFolder]) -> list[Arm]:
    """A sweep gives its points. Other runs that differ only in seed form one arm."""
    arms: dict[str, Arm] = {}
    for run in runs:
        job = run.read_job()
        if job.kind == "sweep":
            _add_sweep(arms, run, prefix=f"{job.name}: " if len(runs) > 1 else "")
        elif run.has_results:
            _add_run(arms, run, job.name)
        else:
            raise InputError(
                f"{run} has no results yet; it is {run.state}. Run its job to the end."
            )
    return [arm for arm in arms.values() if arm.cells or arm.objective]


def _add_sweep(arms: dict[str, Arm], run: RunFolder, prefix: str) -> None:
    order: dict[str, int] = {}
    with suppress(DamagedFileError):  # the trials hold all but their order
        order = {trial.name: place for place, trial in enumerate(run.results.trials)}
    points = set()
    for trial in sorted(run.trials(), key=lambda each: order.get(each.location.name, len(order))):
        if _is_reportable(trial):
            points.add(_add_run(arms, trial, f"{prefix}{trial.description.point}"))
    target = run.read_job().sweep.select_on_target
    for arm in points:
        arm.objective, arm.objective_of_start = pooled(arm.runs, target)


def _add_run(arms: dict[str, Arm], run: RunFolder, name: str) -> Arm:
    job, described, results = run.read_job(), run.description, run.results
    idle = () if any(row.names for row in results.all_rows()) else NAME_KEYS
    recipe = {k: v for k, v in recipe_of(job).items() if k not in ("seed", "episode_seed", *idle)}
    if not idle:  # which the default leaves unsaid
        recipe["eval.names"] = job.eval.names
    data = {path: summary.fingerprint for path, summary in described.data.items()}
    key = content_key(recipe, described.weights, data, described.point)
    if key not in arms:
        taken = any(arm.name == name for arm in arms.values())
        arms[key] = Arm(
            str(run) if taken else name,
            results.model,
            described.data,
            described.values | ({"arm": described.arm} if described.arm else {}),
            selected_on_target=results.selected_on_target,
        )
    arm = arms[key]
    if any(other.description.id == described.id for other in arm.runs):  # a copy is no new seed
        return arm
    arm.pruned |= run.state == "pruned"
    arm.runs.append(run)
    arm.add(run, results.results)
    if initial := results.initial:
        target_stage = {k: v for k, v in recipe.items() if k.startswith(("eval.", "finetune."))}
        targets = [data[row.target] for row in initial]
        start_key = content_key(initial[0].weights_fingerprint, target_stage, targets)
        arm.start = arms.setdefault(start_key, Arm(f"starting weights ({initial[0].weights})"))
        seen = {key for cell in arm.start.cells.values() for key in cell.episodes}
        arm.start.add(run, [row for row in initial if row.episodes_key not in seen])
    return arm
