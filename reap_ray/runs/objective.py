"""What a sweep compares its points on, and how sure each comparison is."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import TypeVar

import numpy as np

from reap_ray.common.text import redact
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.results import Distillation, ResultRow, Results
from reap_ray.runs.statistics import Estimate, Term, episode_accuracies, weighted_sum

Key = TypeVar("Key")
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Objective:
    """The mean accuracy over data sets, shot counts, settings and seeds."""

    seeds: tuple[tuple[Term, ...], ...]

    @property
    def estimate(self) -> Estimate:
        mean, over_episodes = weighted_sum(self._terms(1))
        return Estimate(mean, math.hypot(over_episodes, self._over_seeds))

    @property
    def merit(self) -> tuple[int, float]:
        """For ranking. A point that lacks a seed cannot beat one that has them all."""
        return len(self.seeds), self.estimate.mean

    def minus(self, other: "Objective") -> Estimate:
        mean, over_episodes = weighted_sum([*self._terms(1), *other._terms(-1)])
        return Estimate(mean, math.hypot(over_episodes, self._over_seeds, other._over_seeds))

    def ties_with(self, other: "Objective") -> bool:
        difference = self.minus(other)
        return abs(difference.mean) <= difference.ci95

    def beats(self, other: "Objective") -> bool:
        """Over the episodes alone, or a second seed would make a winner far harder to name."""
        mean, over_episodes = weighted_sum([*self._terms(1), *other._terms(-1)])
        return mean > over_episodes + _ROUNDING

    def recorded_in(self, results: Results, start: "Objective | None") -> Results:
        results = results.updated(objective=self.estimate.mean, objective_ci95=self.estimate.ci95)
        if start is None:
            return results
        gain = self.minus(start)
        return results.updated(objective_gain=gain.mean, objective_gain_ci95=gain.ci95)

    def _terms(self, sign: int) -> list[Term]:
        share = sign / len(self.seeds)
        return [term._replace(weight=share * term.weight) for seed in self.seeds for term in seed]

    @property
    def _over_seeds(self) -> float:
        """The 95% interval from how training varies. One seed says nothing about that."""
        if (count := len(self.seeds)) < 2:
            return 0.0
        from scipy.special import stdtrit

        means = [fmean(term.accuracies.mean() for term in seed) for seed in self.seeds]
        return float(stdtrit(count - 1, 0.975)) * stdev(means) / math.sqrt(count)


def winner_among(points: Mapping[Key, tuple[Objective, Objective | None]]) -> Key | None:
    """Of objectives, each with that of its starting weights if it trained.

    A point that trained must beat its start, and none may lose to untrained weights.
    """
    starts = [start.estimate.mean for _, start in points.values() if start]
    worthy = [
        point
        for point, (own, start) in points.items()
        if (start is None or own.beats(start))
        and own.estimate.mean + _ROUNDING >= max(starts, default=0)
    ]
    return max(worthy, key=lambda point: points[point][0].merit, default=None)


def trial_objectives(
    run: RunFolder, results: Results, target: str | None
) -> tuple[Objective, Objective | None]:
    """Its own, and that of its starting weights if it trained.

    They are on `target` if the sweep selects on one, and otherwise on the validation data.
    """
    if results.distillation:
        return _of_student(run, results.distillation), None  # it was held against its start

    def of(rows: Sequence[ResultRow]) -> Objective:
        rows = [row for row in rows if not target or row.target == redact(target)]
        terms = (Term(1 / len(rows), row.target, episode_accuracies(run, row)) for row in rows)
        return Objective((tuple(terms),))

    own = results.results if target else results.validation
    start = results.initial if target else results.initial_validation
    return of(own), of(start) if start else None


def _of_student(run: RunFolder, made: Distillation) -> Objective:
    """An image stands for an episode. Without `data.val`, the teacher's labels are the truth."""
    marks = run.marks.read_table()
    sets = np.asarray(marks["set"])
    judged = list(made.accuracy) or [sets[0]]
    right = 100.0 * np.asarray(marks["student"])
    return Objective((tuple(Term(1 / len(judged), at, right[sets == at]) for at in judged),))


def pooled(seeds: Sequence[RunFolder], target: str | None) -> tuple[Objective, Objective | None]:
    """The objective of a point's trials, and that of the weights that they all began with."""
    each, starts = zip(*(trial_objectives(run, run.results, target) for run in seeds), strict=True)
    return Objective(tuple(seed for objective in each for seed in objective.seeds)), starts[0]
