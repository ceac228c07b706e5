"""Means, intervals and paired differences over episodes."""

from typing import Any, NamedTuple

import numpy as np

from reap_ray.runs.folder import RunFolder

Row = dict[str, Any]
"""One entry of results.json."""


class Estimate(NamedTuple):
    mean: float
    ci95: float

    def __format__(self, spec: str) -> str:
        return f"{self.mean:{spec}} ± {self.ci95:{spec.lstrip('+')}}"


def estimate(values: np.ndarray) -> Estimate:
    return Estimate(float(values.mean()), float(1.96 * values.std() / np.sqrt(len(values))))


def mean_of_estimates(estimates: list[Estimate]) -> Estimate:
    """Of independent estimates, such as those of different targets."""
    means, intervals = np.array(estimates).T
    return Estimate(float(means.mean()), float(np.linalg.norm(intervals) / len(estimates)))


def episode_accuracies(run: RunFolder, row: Row) -> np.ndarray:
    return np.asarray((run / row["episodes_file"]).read_table(["accuracy"])["accuracy"])


def paired_difference(values: np.ndarray, reference: np.ndarray) -> Estimate:
    """Over the first episodes, which both have run."""
    shared = min(len(values), len(reference))
    return estimate(values[:shared] - reference[:shared])
