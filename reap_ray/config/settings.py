"""The four ways in which the target stage can use an episode."""

from enum import StrEnum


class Setting(StrEnum):
    FROZEN = "frozen"
    FROZEN_TRANSDUCTIVE = "frozen-transductive"
    FINETUNE = "finetune"
    FINETUNE_TRANSDUCTIVE = "finetune-transductive"

    @property
    def tunes(self) -> bool:
        return self in (Setting.FINETUNE, Setting.FINETUNE_TRANSDUCTIVE)

    @property
    def transductive(self) -> bool:
        """Whether a query's label may depend on the other queries."""
        return self in (Setting.FROZEN_TRANSDUCTIVE, Setting.FINETUNE_TRANSDUCTIVE)
