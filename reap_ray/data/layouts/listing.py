"""What layouts are given and what they return."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from reap_ray.common.errors import InputError, name_some
from reap_ray.common.location import Location
from reap_ray.data.address import Address
from reap_ray.data.file_types import has_image_extension, is_note, stem_of, why_unread
from reap_ray.data.image_set import Skipped
from reap_ray.data.layouts.splits import choose_split, split_in
from reap_ray.data.text_files import Decoded, decode_text
from reap_ray.data.tree import File, composed

MAX_LABEL_FILE_BYTES = 1_000_000_000


class Record(NamedTuple):
    name: str
    class_name: str
    location: Location
    offset: int
    length: int
    modified_ns: int
    group: str = ""

    @classmethod
    def of(cls, file: File, class_name: str) -> "Record":
        return cls(file.name, class_name, file.location, 0, file.size, file.modified_ns)


@dataclass
class Listing:
    label_source: str
    records: list[Record] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def leave_out(self, files: Sequence[File], reason: str) -> None:
        """With a warning, since the user may expect them to be read."""
        if files:
            self.skipped += [Skipped(file.name, reason) for file in files]
            names = name_some((file.name for file in files), 3)
            self.warnings.append(f"Left out {len(files)} file(s), {reason}: {names}")

    def leave_out_other_types(self, files: Iterable[File]) -> None:
        by_reason = defaultdict(list)
        for file in files:
            if is_note(file.name):
                self.skipped.append(Skipped(file.name, why_unread(file.name)))
            else:
                by_reason[why_unread(file.name)].append(file)
        for reason, group in by_reason.items():
            self.leave_out(group, reason)


@dataclass(frozen=True)
class FilesAtPath:
    address: Address
    folder: Location
    """The path itself, or the folder of the file that it names."""
    files: list[File]
    is_one_file: bool
    cache: Location
    _texts: dict[File, Decoded] = field(default_factory=dict)

    @cached_property
    def images(self) -> list[File]:
        return [file for file in self.files if has_image_extension(file.parts[-1])]

    def ending_in(self, *suffixes: str) -> list[File]:
        return [file for file in self.files if file.parts[-1].lower().endswith(suffixes)]

    def possible_label_files(self, *suffixes: str) -> list[File]:
        """Without those that describe the one image whose name they bear."""
        if not (files := self.ending_in(*suffixes)):
            return []
        stems = {stem_of(image.parts[-1]) for image in self.images}
        sidecars = {file for file in files if stem_of(file.parts[-1]) in stems}
        return [file for file in files if len(sidecars) < 2 or file not in sidecars]

    def text_of(self, file: File) -> str:
        if file not in self._texts:
            if file.size > MAX_LABEL_FILE_BYTES:
                raise InputError(f"{file.name} is over {MAX_LABEL_FILE_BYTES:,} bytes. Split it.")
            try:
                raw = file.location.read_bytes()
            except (FileNotFoundError, PermissionError) as error:
                raise InputError(f"Cannot read {file.name}: {error.strerror}.") from None
            text, encoding = decode_text(raw, file.name, self.address.encoding)
            self._texts[file] = Decoded(composed(text), encoding)
        return self._texts[file].text

    def listing_from(self, file: File, columns: str = "") -> Listing:
        """Still empty, but for what there is to say about the label file's encoding."""
        text, encoding = self._texts.get(file, Decoded("", "utf_8"))
        listing = Listing(f"{file.name}, {columns}" if columns else file.name)
        if encoding.lower().startswith("utf"):
            return listing
        listing.label_source += f", read as {encoding}"
        if not self.address.encoding:
            lines = [line[:60] for line in text.splitlines() if not line.isascii()]
            listing.warnings.append(
                f"{file.name} is not UTF-8, and was read as {encoding}: '{''.join(lines[:1])}'. "
                "If that looks wrong, save it as UTF-8, or name its encoding with ::encoding=."
            )
        return listing

    def choose_file(self, candidates: list[File]) -> File:
        """Among label files, each of which is a split."""
        wanted = self.address.split
        by_path = {file.name: file for file in candidates}
        if wanted in by_path:
            return by_path[wanted]
        by_stem = {stem_of(file.parts[-1]): file for file in candidates}
        by_folder = {split_in(file.name) or file.name: file for file in candidates}
        distinct = [
            names for names in (by_stem, by_folder, by_path) if len(names) == len(candidates)
        ]
        if wanted and wanted.lower() in by_folder and by_folder in distinct:
            return by_folder[wanted.lower()]
        advice = f" Or give one label file as the path: {name_some(by_path, 4)}."
        return choose_split(distinct[0], wanted, self.folder, advice)
