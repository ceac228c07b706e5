import pytest

from reap_ray import open_images
from reap_ray.data.layouts.questions import Question


def choices(path):
    """The options that are offered for a path that must ask."""
    with pytest.raises(Question) as asked:
        open_images(path)
    assert all(option in str(asked.value) for option in asked.value.choices)
    return list(asked.value.choices)


def labels_of(images):
    """In the order of the files' names."""
    rows = sorted(images.table.to_pylist(), key=lambda row: row["file"].rsplit("/", 1)[-1])
    return [row["class_name"] for row in rows]
