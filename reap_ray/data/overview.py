"""What was read, in a few lines that make a misreading visible."""

from collections import defaultdict
from collections.abc import Iterable

from reap_ray.common.errors import name_some
from reap_ray.data.image_set import ImageSet, Skipped

_NAMED_CLASSES = 40


def what_was_read(images: ImageSet) -> list[str]:
    size, classes = f"{len(images)} images", []
    if images.counts:
        size += f" in {len(images.counts)} classes"
        counts = (f"{name} ({count})" for name, count in images.counts.items())
        classes.append(f"Classes: {name_some(counts, _NAMED_CLASSES)}")
    return [
        f"{size}, about {images.summary().resolution} px ({images.layout})",
        *how_it_was_read(images),
        *classes,
        *what_was_left_out(images.skipped),
    ]


def how_it_was_read(images: ImageSet) -> list[str]:
    facts = {"Labels": images.label_source, "Pixels": images.pixels.as_options()}
    if images.pack and images.pack.short_side:
        facts["Shrunk"] = f"to a shorter side of {images.pack.short_side} px at most"
    return [f"{title}: {fact}" for title, fact in facts.items() if fact]


def what_was_left_out(skipped: Iterable[Skipped]) -> list[str]:
    """One line for each reason."""
    paths = defaultdict(list)
    for entry in skipped:
        paths[entry.reason].append(entry.path)
    return [
        f"Skipped {len(names)}, {reason}: {name_some(names, 3)}" for reason, names in paths.items()
    ]
