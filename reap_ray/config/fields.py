"""The kinds of value, and the strict base model, that job keys are made of."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, field_validator

Auto = Literal["auto"]
Precision = Literal["auto", "float32", "bfloat16"]
Text = Annotated[str, Field(min_length=1)]


def _distinct(values: list[Any]) -> list[Any]:
    if any(value in values[:index] for index, value in enumerate(values)):
        raise ValueError("holds a value twice; list each once")
    return values


def _folder_name(name: str) -> str:
    name = unicodedata.normalize("NFC", name)
    if not re.fullmatch(r"\w[\w .,=+@-]*", name) or len(name.encode()) > 200:
        raise ValueError(
            "names a folder, so it must start with a letter or digit, hold only those, spaces "
            "and _ . , = + @ -, and fit in 200 bytes"
        )
    return name


Distinct = AfterValidator(_distinct)
FolderName = Annotated[str, AfterValidator(_folder_name)]


@dataclass(frozen=True)
class Needs:
    """In the type of a key or section: it has an effect only in a job of which this holds."""

    holds: Callable[[Any], object]
    remedy: str


def needs(key: str, value: str | bool | None = None) -> Needs:
    """That another key has this value, or with none that it is set."""
    read = attrgetter(key)
    if value is None:
        return Needs(read, f"Set {key}.")
    return Needs(lambda job: read(job) == value, f"Set {key}={str(value).lower()}.")


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_not_one(cls, value: Any, info: ValidationInfo) -> Any:
        kind = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and bool not in (kind, *get_args(kind)):
            raise ValueError("is not a switch, so it cannot be true or false")
        return value
