"""Where some weights came from."""

from typing import Any

from reap_ray.common.record import Record
from reap_ray.runs.data_summary import DataSummary


class Origin(Record):
    """The fields from `started_from` on are set by source training."""

    weights: str
    keeps_image_size: bool = False
    """Whether loading them leaves their size alone, unless the job sets one."""
    text_tower: str | None = None
    """The Hugging Face id or the folder with the text tower that they were published with."""
    started_from: str | None = None
    start_fingerprint: str | None = None
    start_share: float | None = None
    """How much of the starting weights was mixed back in."""
    epoch: int | None = None
    recipe: dict[str, Any] = {}  # noqa: RUF012
    """The job keys that decided them."""
    noise_std: float | None = None
    """|τ| at the end of training, if the method was REAP."""
    source: DataSummary | None = None
    selected_on_target: str | None = None
