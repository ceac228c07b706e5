"""What was read, in a few lines that make a misreading visible."""

from collections import defaultdict
from collections.abc import Iterable

from reap_ray.common.errors import name_some
from reap_ray.data.image_set import ImageSet, Skipped

_NAMED_CLASSES = 40


def what_was_read(images: ImageSet, *, list_classes: bool = True) -> list[str]:
    resolution = images.summary().resolution
    lines = [
        f"{len(images)} images in {len(images.counts)} classes, about {resolution} px "
        f"({images.layout})"
    ]
    if images.label_source:
        lines.append(f"Labels: {images.label_source}")
    if options := images.pixels.as_options():
        lines.append(f"Pixels: {options}")
    if list_classes:
        counts = (f"{name} ({count})" for name, count in images.counts.items())
        lines.append(f"Classes: {name_some(counts, _NAMED_CLASSES)}")
    return lines + what_was_left_out(images.skipped)


def what_was_left_out(skipped: Iterable[Skipped]) -> list[str]:
    """One line for each reason."""
    paths = defaultdict(list)
    for entry in skipped:
        paths[entry.reason].append(entry.path)
    return [
        f"Skipped {len(names)}, {reason}: {name_some(names, 3)}" for reason, names in paths.items()
    ]
