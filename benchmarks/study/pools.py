"""Each pool of development images, divided into a few labelled ones, unlabelled ones and a test."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from reap_ray.data.image_set import ImageSet

POOLS = ("sketches", "paintings", "blood")
SEEDS = (0, 1, 2)


class Division(NamedTuple):
    """Rows of the pool."""

    support: np.ndarray
    unlabelled: np.ndarray
    test: np.ndarray


def divide(images: ImageSet, name: str, seed: int, shots: int = 5) -> Division:
    """Each seed tests on another third. The cells of one blood smear stay on one side."""
    stems = [Path(file).stem for file in images.table["name"].to_pylist()]
    groups = [stem.split("_")[0] for stem in stems] if name == "blood" else np.arange(len(stems))
    thirds = StratifiedGroupKFold(len(SEEDS), shuffle=True, random_state=0)
    rest, test = list(thirds.split(stems, images.labels, groups))[seed]
    rest = np.random.default_rng(seed).permutation(rest)
    by_class = [rest[images.labels[rest] == label] for label in range(len(images.classes))]
    support = np.sort(np.concatenate([rows[:shots] for rows in by_class]))
    return Division(support, np.setdiff1d(rest, support), test)
