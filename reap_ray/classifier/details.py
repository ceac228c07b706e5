"""How a classifier was made. Plain dictionaries at run time, as `Classifier.details` promises."""

from typing import Any, NotRequired, TypedDict


class HeldOut(TypedDict):
    """A stored classifier has only the figures that were measured when it was made."""

    method: str
    images: int
    groups: NotRequired[int]
    """Those images show this many different things."""
    accuracy: float
    """In percent, where classes are as common as among the held-out images."""
    interval: NotRequired[list[float]]
    balanced_accuracy: NotRequired[float]
    """Where they are equally common."""
    balanced_interval: NotRequired[list[float]]


class Candidate(TypedDict):
    weights: str
    accuracy: float
    interval: list[float]
    behind: float
    """Points behind the best, on the same held-out images."""
    margin: float
    """Half of the 95% interval of `behind`."""


class Names(TypedDict):
    text_tower: str
    about: str | None
    descriptions: dict[str, str]
    trust: float | None
    """From 0 to about 1, as the support images chose it. It needs two classes that have some."""


class Details(TypedDict):
    weights: str
    weights_fingerprint: str
    setting: str
    head: str
    head_args: dict[str, Any]
    readout: str
    views: str
    precision: str
    part_weights: dict[str, float] | None
    """What the support images chose for each part of a layered readout. They sum to 1."""
    names: Names | None
    """How the class names were read, if they were."""
    finetune: dict[str, Any] | None
    """The job's `finetune` keys."""
    images: dict[str, int]
    """By class. One that has only a name has 0."""
    groups: dict[str, int]
    """By class: how many different things its images show."""
    unlabelled: int
    held_out: HeldOut | None
    calibrated: bool
    tried: NotRequired[dict[str, float]]
    """The held-out accuracy of `frozen` and of `finetune`, if they were compared."""
    compared: NotRequired[list[Candidate]]
    """Best first, if several weights were given."""
