"""What is kept of each episode, and of each class."""

from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor

from reap_ray.data.image_set import ImageSet
from reap_ray.evaluation.episodes import Episodes

FORMAT = 1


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
    """`confusion[i][j]` counts the queries of class i that were called j."""
    count = len(images.counts)
    true, called = (
        episodes.classes.gather(1, ways) for ways in (episodes.query_labels, predictions)
    )
    confusion = (true * count + called).flatten().bincount(minlength=count**2).view(count, count)
    rows = confusion.tolist()
    return {
        "format": FORMAT,
        "classes": images.classes,
        "accuracy": [100 * row[i] / sum(row) if any(row) else None for i, row in enumerate(rows)],
        "confusion": rows,
    }
