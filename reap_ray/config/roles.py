"""What a job key decides. Each key says so in its type, as in `epochs: Trains[int]`."""

from enum import Enum, auto
from typing import Annotated, TypeVar

Value = TypeVar("Value")


class Role(Enum):
    TRAINS = auto()
    VALIDATES = auto()
    SCORES = auto()
    OPERATES = auto()


GROWS, LISTS, READS, TUNES = "grows", "lists", "reads", "tunes"

Trains = Annotated[Value, Role.TRAINS]
"""Decides the trained weights, and so every result."""
Validates = Annotated[Value, Role.VALIDATES]
"""Decides results, and the weights too when the epoch is chosen on validation data."""
Scores = Annotated[Value, Role.SCORES]
"""Decides results, but never the weights."""
Operates = Annotated[Value, Role.OPERATES]
"""Decides where or how fast a job runs, so it may change on a resume."""
Grows = Annotated[Value, GROWS]
"""A count that a resume may raise, since the work already done stays valid."""
Lists = Annotated[Value, LISTS]
"""Says which pieces of work there are, and decides none of them, or only through what keys them."""
Reads = Annotated[Value, READS]
"""Decides an image's features."""
Tunes = Annotated[Value, TUNES]
"""Decides fine-tuning too, though it lies outside that section."""
