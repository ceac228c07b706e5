"""Facts of the benchmark: its evaluation crop, and the published size of each data set."""

RESIZE_FACTOR = 1.15
"""Images are resized to a square this much larger than the crop."""

# name: (classes, image counts). ChestX has two, by the 2020 and the 2017 label file.
PUBLISHED_COUNTS: dict[str, tuple[int, tuple[int, ...]]] = {
    "miniImageNet/base": (64, (38_400,)),
    "miniImageNet/val": (16, (9_600,)),
    "ChestX": (7, (25_848, 25_859)),
    "ISIC": (7, (10_015,)),
    "EuroSAT": (10, (27_000,)),
    "CropDiseases": (38, (43_456,)),
}


def published_name(classes: int, images: int) -> str | None:
    """The benchmark set that has exactly these counts."""
    for name, (its_classes, its_sizes) in PUBLISHED_COUNTS.items():
        if classes == its_classes and images in its_sizes:
            return name
    return None
