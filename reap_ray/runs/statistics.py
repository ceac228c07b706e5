"""Means, intervals and paired differences over episodes."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from reap_ray.runs.folder import RunFolder
from reap_ray.runs.results import ResultRow

Z95 = 1.96


class Estimate(NamedTuple):
    mean: float
    ci95: float

    def __format__(self, spec: str) -> str:
        return f"{self.mean:{spec}} ± {self.ci95:{spec.lstrip('+')}}"


class Term(NamedTuple):
    weight: float
    data_set: str
    accuracies: np.ndarray


def estimate(values: np.ndarray) -> Estimate:
    return Estimate(float(values.mean()), float(Z95 * values.std() / np.sqrt(len(values))))


def mean_of_estimates(estimates: list[Estimate]) -> Estimate:
    """Of independent estimates, such as those of different targets."""
    means, intervals = np.array(estimates).T
    return Estimate(float(means.mean()), float(np.linalg.norm(intervals) / len(estimates)))


def weighted_sum(terms: Iterable[Term]) -> Estimate:
    """Of mean accuracies.

    On one data set, the episodes of one index share their classes and queries, whatever the shots,
    setting or weights. So their deviations are added before they are squared.
    """
    mean = 0.0
    deviations: dict[str, list[np.ndarray]] = defaultdict(list)
    for weight, data_set, values in terms:
        mean += weight * values.mean()
        deviations[data_set].append(weight * (values - values.mean()) / len(values))
    variance = 0.0
    for parts in deviations.values():
        longest = max(map(len, parts))
        variance += np.square(sum(np.pad(part, (0, longest - len(part))) for part in parts)).sum()
    return Estimate(float(mean), float(Z95 * np.sqrt(variance)))


def episode_accuracies(run: RunFolder, row: ResultRow) -> np.ndarray:
    return np.asarray((run / row.episodes_file).read_table(["accuracy"])["accuracy"])


def paired_difference(values: np.ndarray, reference: np.ndarray) -> Estimate:
    """Over the first episodes, which both have run."""
    shared = min(len(values), len(reference))
    return estimate(values[:shared] - reference[:shared])
