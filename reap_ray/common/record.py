"""The base of every typed record that is stored as JSON."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    # Fields that a later release added are kept, so that rewriting a file loses nothing.
    model_config = ConfigDict(frozen=True, extra="allow", use_attribute_docstrings=True)

    def updated(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def stored(self) -> dict[str, Any]:
        """The fields that were given a value, as JSON holds them."""
        return self.model_dump(mode="json", exclude_unset=True)
