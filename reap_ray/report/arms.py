"""Runs grouped into arms: the rows of a table, each with one run per seed."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reap_ray.common.errors import InputError
from reap_ray.common.keys import content_key
from reap_ray.config.identity import recipe_of
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.statistics import (
    Estimate,
    Row,
    episode_accuracies,
    estimate,
    mean_of_estimates,
    paired_difference,
)

Column = tuple[str, int, str]
"""Target, shots and setting."""


@dataclass
class Cell:
    rows: list[Row] = field(default_factory=list)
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


@dataclass
class Arm:
    name: str
    model: dict[str, Any]
    data: dict[str, dict[str, Any]]
    values: dict[str, Any] = field(default_factory=dict)
    """What a sweep set."""
    objectives: list[float] = field(default_factory=list)
    cells: dict[Column, Cell] = field(default_factory=lambda: defaultdict(Cell))
    selected_on_target: str | None = None
    pruned: bool = False

    @property
    def title(self) -> str:
        notes = ["stopped early"] * self.pruned
        notes += [f"selected on target {self.selected_on_target}"] * bool(self.selected_on_target)
        return f"{self.name} ({'; '.join(notes)})" if notes else self.name

    def add(self, run: RunFolder, rows: list[Row]) -> None:
        for row in rows:
            cell = self.cells[row["target"], row["shots"], row["setting"]]
            cell.rows.append(row)
            cell.episodes[row["episodes_key"]].append(episode_accuracies(run, row))


def collect_arms(runs: list[RunFolder]) -> list[Arm]:
    """A sweep gives its points. Other runs that differ only in seed form one arm."""
    arms: dict[str, Arm] = {}
    for run in runs:
        job, results = run.read_job(), run.read("results")
        if job.kind != "sweep" and not results:
            raise InputError(
                f"{run} has no results yet; it is {run.state}. Run its job to the end."
            )
        if job.kind != "sweep":
            _add_run(arms, run, job.name)
            continue
        order = {trial["name"]: place for place, trial in enumerate(results.get("trials", []))}
        for trial in sorted(run.trials(), key=lambda t: order.get(t.location.name, len(order))):
            if trial.state in ("finished", "pruned"):
                point = trial.read("run")["point"]
                _add_run(arms, trial, f"{job.name}: {point}" if len(runs) > 1 else point)
    return [arm for arm in arms.values() if arm.cells or arm.objectives]


def _add_run(arms: dict[str, Arm], run: RunFolder, name: str) -> None:
    job, record, results = run.read_job(), run.read("run"), run.read("results")
    recipe = {k: v for k, v in recipe_of(job).items() if k not in ("seed", "episode_seed")}
    key = content_key(recipe, record["weights"], record.get("point"))
    if key not in arms:
        taken = any(arm.name == name for arm in arms.values())
        arms[key] = Arm(
            str(run) if taken else name,
            results.get("model", {}),
            record["data"],
            record.get("values", {}) | ({"arm": record["arm"]} if record.get("arm") else {}),
            selected_on_target=results.get("selected_on_target"),
            pruned=run.state == "pruned",
        )
    arms[key].add(run, results["results"])
    if "objective" in results:
        arms[key].objectives.append(results["objective"])
    if initial := results.get("initial"):
        target_stage = {k: v for k, v in recipe.items() if k.startswith(("eval.", "finetune."))}
        start_key = content_key(initial[0]["weights_fingerprint"], target_stage)
        start = arms.setdefault(
            start_key, Arm(f"starting weights ({initial[0]['weights']})", {}, {})
        )
        seen = {key for cell in start.cells.values() for key in cell.episodes}
        start.add(run, [row for row in initial if row["episodes_key"] not in seen])
