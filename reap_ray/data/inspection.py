"""What a data set holds, for `reap data inspect`."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from reap_ray.data.image_set import ImageSet

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHEET_CLASSES = 24
_SHEET_COLUMNS = 8
_UNLABELLED_ROWS = 4


def describe(images: ImageSet, ways: int = 5, queries: int = 15) -> dict[str, Any]:
    same_pixels = defaultdict(list)
    for row in images.table.select(["digest", "name"]).to_pylist():
        same_pixels[row["digest"]].append(row["name"])
    smallest = min(images.counts.values(), default=0)
    fitting_shots = smallest - queries if len(images.counts) >= ways else 0
    return {
        **images.summary().stored(),
        "classes": images.counts,
        "unlabelled": images.unlabelled,
        "skipped": [{"path": entry.path, "reason": entry.reason} for entry in images.skipped],
        "labels": images.label_source,
        "warnings": list(images.warnings),
        "duplicates": [names for names in same_pixels.values() if len(names) > 1],
        "episodes": {
            "max_ways": len(images.counts),
            "max_shots_plus_queries": smallest,
            f"max_shots_at_{ways}_ways_{queries}_queries": max(0, fitting_shots),
        },
    }


def contact_sheet(images: ImageSet) -> "Figure":
    """A row of images for each of the first classes, and some rows of those without a label."""
    from reap_ray.common.figures import image_grid, plain  # only a sheet waits for these
    from reap_ray.data.loading.transforms import centre_crop

    rows = [
        (name, np.flatnonzero(images.labels == label)[:_SHEET_COLUMNS].tolist())
        for label, name in enumerate(images.classes[:_SHEET_CLASSES])
    ]
    unlabelled = list(range(images.unlabelled)[: _UNLABELLED_ROWS * _SHEET_COLUMNS])
    rows += [
        ("(no label)", unlabelled[n : n + _SHEET_COLUMNS]) for n in unlabelled[::_SHEET_COLUMNS]
    ]
    figure, cells = image_grid(len(rows), _SHEET_COLUMNS, inches=0.9)
    figure.set_figwidth(figure.get_figwidth() + 2)
    for (name, indices), row in zip(rows, cells, strict=True):
        for cell, image in zip(row, images.images(indices), strict=False):
            cell.imshow(centre_crop(image, 96))
        row[0].set_ylabel(plain(name[:36]), rotation=0, ha="right", va="center", fontsize=7)
    return figure
