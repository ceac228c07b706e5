"""How accuracy rises as the least confident answers are withheld."""

from dataclasses import dataclass

import numpy as np

from reap_ray.classifier.judging.intervals import wilson

GOALS = (90, 95, 99)
_STEPS = 10
_ROUNDING = 10_000  # to the digits that `predict` prints


@dataclass(frozen=True)
class Cut:
    """The images at or above a confidence."""

    confidence: float
    images: int
    coverage: float
    accuracy: float
    interval: list[float]


def cuts_of(confidences: np.ndarray, right: np.ndarray) -> list[Cut]:
    """One at each confidence, the highest first. They are rounded down, so that each holds."""
    levels, level = np.unique(-np.floor(confidences * _ROUNDING), return_inverse=True)
    kept, hits = np.bincount(level).cumsum().tolist(), np.bincount(level, right).cumsum().tolist()
    return [
        Cut(-at / _ROUNDING, n, 100 * n / len(right), 100 * hit / n, wilson(hit / n, n))
        for at, n, hit in zip(levels.tolist(), kept, hits, strict=True)
    ]


def by_tenths(cuts: list[Cut]) -> list[Cut]:
    """The first that keeps each tenth of the images."""
    total = cuts[-1].images
    firsts = (next(c for c in cuts if c.images * _STEPS >= total * n) for n in range(1, _STEPS + 1))
    return list({cut.images: cut for cut in firsts}.values())


def thresholds(cuts: list[Cut]) -> dict[int, Cut | None]:
    """For each goal, the widest cut whose whole interval reaches it."""
    return {g: next((cut for cut in cuts[::-1] if cut.interval[0] >= g), None) for g in GOALS}
