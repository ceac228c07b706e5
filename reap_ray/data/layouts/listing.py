"""What layouts are given and what they return."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from reap_ray.common.errors import name_some
from reap_ray.common.location import Location
from reap_ray.data.address import Address
from reap_ray.data.file_types import is_image, is_note, why_unread
from reap_ray.data.image_set import Skipped
from reap_ray.data.tree import File


class Record(NamedTuple):
    name: str
    class_name: str
    """Empty for an image without a label."""
    location: Location
    offset: int
    length: int
    modified_ns: int
    group: str = ""
    content: bytes | None = None
    """Of an image in memory, whose location only tells it from the others."""

    @property
    def place(self) -> tuple[str, int]:
        return self.location.path, self.offset

    @classmethod
    def of(cls, file: File, class_name: str, group: str = "") -> "Record":
        return cls(file.name, class_name, file.location, 0, file.size, file.modified_ns, group)


@dataclass
class Listing:
    layout: str
    label_source: str
    records: list[Record] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    label_columns: str = ""
    """Of a plain table, as ::label= names them."""
    listed: dict[str, list[File]] = field(default_factory=dict)
    """By label file, the images that its rows name, whatever became of them."""

    @property
    def classes(self) -> set[str]:
        return {record.class_name for record in self.records} - {""}

    def leave_out(self, files: Sequence[File], reason: str, warn: bool = True) -> None:
        """`reason` names the fix, since the user may expect them to be read."""
        self.skipped += [Skipped(file.name, reason) for file in files]
        if files and warn:
            names = name_some((file.name for file in files), 3)
            self.warnings.append(f"Left out {len(files)} file(s), {reason}: {names}")

    def leave_out_other_types(self, files: Iterable[File]) -> None:
        by_reason = defaultdict(list)
        for file in files:
            by_reason[why_unread(file.name)].append(file)
        for reason, group in by_reason.items():
            self.leave_out(group, reason, warn=not is_note(group[0].name))


@dataclass(frozen=True)
class FilesAtPath:
    address: Address
    folder: Location
    """The path itself, or the folder of the file that it names."""
    files: list[File]
    is_one_file: bool
    cache: Location

    @cached_property
    def images(self) -> list[File]:
        return list(filter(is_image, self.files))

    def ending_in(self, *suffixes: str) -> list[File]:
        return [file for file in self.files if file.parts[-1].lower().endswith(suffixes)]
