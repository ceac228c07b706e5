"""status.json."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

State = Literal["running", "finished", "pruned", "stopped", "failed"]
WITH_RESULTS = ("finished", "pruned")


class Status(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")

    state: State | None = None
    """None before the run has begun."""
    checkpoint_step: int | None = None
    error: str | None = None
    epochs_trained: int = 0
    """Of the weights file, which is written before this count."""
    pruned: bool = False
    """ASHA has stopped this trial's training. It may still have to be scored."""
    updated: float = 0.0
