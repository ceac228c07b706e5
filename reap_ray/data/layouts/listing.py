"""What layouts are given and what they return."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from reap_ray.common.errors import InputError, name_some
from reap_ray.common.location import Location
from reap_ray.data.address import Address
from reap_ray.data.image_set import Skipped
from reap_ray.data.tree import File

Choice = TypeVar("Choice")


class SeveralSplitsError(InputError):
    def __init__(self, message: str, splits: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.splits = splits


class Record(NamedTuple):
    name: str
    class_name: str
    location: Location
    offset: int
    length: int
    modified_ns: int

    @classmethod
    def of(cls, file: File, class_name: str) -> "Record":
        return cls(file.name, class_name, file.location, 0, file.size, file.modified_ns)


@dataclass
class Listing:
    records: list[Record] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


@dataclass(frozen=True)
class Download:
    """A folder and its files, or one label file and the folder it lies in."""

    address: Address
    folder: Location
    files: list[File]
    is_one_file: bool
    cache: Location

    def ending_in(self, *suffixes: str) -> list[File]:
        return [file for file in self.files if file.parts[-1].lower().endswith(suffixes)]

    def choose_split(self, splits: Mapping[str, Choice], default: str | None = None) -> Choice:
        wanted = self.address.split or default
        if wanted is None and len(splits) == 1:
            return next(iter(splits.values()))
        for name, choice in splits.items():
            if wanted is not None and name.lower() == wanted.lower():
                return choice
        problem = f"has no split '{wanted}'" if wanted else "holds several splits"
        raise SeveralSplitsError(
            f"{self.folder} {problem}: found {name_some(splits)}. "
            f"Name one, as in PATH::split={next(iter(splits))}.",
            list(splits),
        )

    def choose_file(self, candidates: list[File]) -> File:
        """Among label files, each of which is a split named by its stem."""
        stems = [file.parts[-1].rsplit(".", 1)[0] for file in candidates]
        names = stems if len(set(stems)) == len(stems) else [file.name for file in candidates]
        return self.choose_split(dict(zip(names, candidates, strict=True)))
