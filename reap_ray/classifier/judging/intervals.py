"""95% intervals for a share of right answers."""

import math

import numpy as np

from reap_ray.runs.statistics import Z95


def wilson(share: float, count: float) -> list[float]:
    """Wilson's interval, in percent. `count` may be an effective number of images."""
    pull = Z95**2 / count
    middle = (share + pull / 2) / (1 + pull)
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return [100 * max(0.0, min(share, middle - half)), 100 * min(1.0, max(share, middle + half))]


def balanced(right: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The mean over the classes of each one's share that is right, and how many images it is worth.

    Small classes make it less certain than a plain share of as many images.
    """
    _, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
    recalls = np.bincount(labels, right) / counts
    mean, worth = float(recalls.mean()), len(counts) / float((1 / counts).mean())
    if variance := float((recalls * (1 - recalls) / counts).mean()) / len(counts):
        worth = min(worth, mean * (1 - mean) / variance)
    return mean, worth


def with_interval(percent: float, interval: list[float]) -> str:
    return "{:.1f}% (95% interval {:.1f} to {:.1f})".format(percent, *interval)
