"""What is recorded of a data set."""

from reap_ray.common.record import Record


class DataSummary(Record):
    fingerprint: str
    images: int
    classes: int
    resolution: str
    """The median, as `WIDTHxHEIGHT`."""
    layout: str
    bad_images_skipped: int
