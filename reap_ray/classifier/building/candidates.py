"""Choosing among classifiers that differ in their weights, on the same held-out images."""

import math
from dataclasses import replace

from reap_ray.classifier.building.fitting import Built
from reap_ray.classifier.details import Candidate
from reap_ray.classifier.judging.held_out import VARIANCE_FACTOR, HeldOutScores
from reap_ray.common.text import redact
from reap_ray.runs.statistics import Z95


def rank(scores: dict[str, HeldOutScores]) -> dict[str, Candidate]:
    """Best first."""
    estimates = {name: each.estimate() for name, each in scores.items()}
    names, ranked = sorted(scores, key=lambda name: scores[name].merit(), reverse=True), {}
    for name in names:
        differences = scores[names[0]].right - scores[name].right
        worth = scores[name].folds.worth
        # One imagined disagreement, or two that agree on a few images would be surely equal.
        spread = math.sqrt(VARIANCE_FACTOR * (worth * differences.var() + 1))
        ranked[name] = Candidate(
            weights=redact(name),
            accuracy=estimates[name]["accuracy"],
            interval=estimates[name]["interval"],
            behind=estimates[names[0]]["accuracy"] - estimates[name]["accuracy"],
            margin=0.0 if name == names[0] else 100 * Z95 * spread / worth,
        )
    return ranked


def best_of(built: dict[str, Built]) -> Built:
    if len(built) == 1:
        return next(iter(built.values()))
    ranked = rank({name: each.held_out for name, each in built.items() if each.held_out})
    best, scores = built[next(iter(ranked))]
    return Built(replace(best, details=best.details | {"compared": list(ranked.values())}), scores)
