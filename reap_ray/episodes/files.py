"""What is kept of each episode, and of each class."""

from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from reap_ray.data.image_set import ImageSet
from reap_ray.episodes.sampling import Episodes

FORMAT = 1
_MOST_CLASSES_IN_A_MATRIX = 200


def episode_table(images: ImageSet, episodes: Episodes, predictions: Tensor) -> pa.Table:
    classes, files = pa.array(images.classes), images.table["name"].combine_chunks()

    def named(names: pa.Array, indices: Tensor) -> pa.Array:
        offsets = np.arange(len(indices) + 1) * indices.shape[1]
        return pa.ListArray.from_arrays(offsets, names.take(indices.flatten().numpy()))

    columns = {
        "episode": list(episodes.indices),
        "accuracy": episodes.accuracies(predictions).numpy(),
        "classes": named(classes, episodes.classes),
        "support": named(files, episodes.support),
        "query": named(files, episodes.query),
        "query_class": named(classes, episodes.classes.gather(1, episodes.query_labels)),
        "predicted_class": named(classes, episodes.classes.gather(1, predictions)),
    }
    return pa.table(columns, metadata={"format": str(FORMAT)})


def class_summary(images: ImageSet, episodes: Episodes, predictions: Tensor) -> dict[str, Any]:
    """Each of `cells` is [i, j, how many queries of class i were called j], if any were.

    For few classes, `confusion[i][j]` holds the same counts as a matrix.
    """
    count = len(images.counts)
    true, called = (
        episodes.classes.gather(1, ways).flatten() for ways in (episodes.query_labels, predictions)
    )
    pairs, totals = (true * count + called).unique(return_counts=True)
    asked, right = (
        each.bincount(minlength=count).tolist() for each in (true, true[true == called])
    )
    summary = {
        "format": FORMAT,
        "classes": images.classes,
        "accuracy": [100 * k / n if n else None for k, n in zip(right, asked, strict=True)],
        "cells": torch.stack([pairs // count, pairs % count, totals], dim=1).tolist(),
    }
    if count <= _MOST_CLASSES_IN_A_MATRIX:
        matrix = totals.new_zeros(count**2).index_put_((pairs,), totals)
        summary["confusion"] = matrix.view(count, count).tolist()
    return summary
