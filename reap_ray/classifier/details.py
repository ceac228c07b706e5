"""How a classifier was made. Plain dictionaries at run time, as `Classifier.details` promises."""

from typing import Any, NotRequired, TypedDict


class HeldOut(TypedDict):
    method: str
    images: int
    accuracy: float
    """In percent."""


class Details(TypedDict):
    """Classifiers of format 1 lack the keys that are not required."""

    weights: str
    weights_fingerprint: str
    setting: str
    head: str
    head_args: NotRequired[dict[str, Any]]
    readout: NotRequired[str]
    views: NotRequired[str]
    part_weights: NotRequired[dict[str, float] | None]
    """What the support images chose for each part of a layered readout. They sum to 1."""
    finetune: dict[str, Any] | None
    """The job's `finetune` keys."""
    images: dict[str, int]
    """By class."""
    held_out: HeldOut | None
