"""What a `predict` job found."""

from reap_ray.common.record import Record


class PredictionCounts(Record):
    labels: dict[str, int]
    """Images, by the label that they got."""
    unreadable: int

    @property
    def labelled(self) -> int:
        return sum(self.labels.values())

    def __str__(self) -> str:
        return f"{self.labelled} labelled, {self.unreadable} unreadable"
