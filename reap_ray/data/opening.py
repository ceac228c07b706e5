"""From a path, or from images in memory, to an ImageSet."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from reap_ray.common.errors import InputError, did_you_mean, first_line, name_some
from reap_ray.common.location import Location, user_cache
from reap_ray.common.progress import log
from reap_ray.common.text import redact
from reap_ray.data import demo
from reap_ray.data.address import Address
from reap_ray.data.class_checks import copied_classes, settle_classes
from reap_ray.data.groups import with_groups
from reap_ray.data.image_set import ImageSet, Skipped
from reap_ray.data.layouts.choosing import list_images
from reap_ray.data.layouts.listing import FilesAtPath, Listing, Record
from reap_ray.data.layouts.questions import Question
from reap_ray.data.layouts.splits import choose_splits
from reap_ray.data.layouts.tables.parquet import fetch_from_hub
from reap_ray.data.memory.items import Images, Item, Values, items_of
from reap_ray.data.memory.listing import list_items
from reap_ray.data.overview import what_was_left_out
from reap_ray.data.packs.parquet_shards import SHARD_PREFIX
from reap_ray.data.packs.reading import MANIFEST, read_pack
from reap_ray.data.scan import scan
from reap_ray.data.tree import single_file, walk
from reap_ray.data.unlabelled import list_loose
from reap_ray.runs.data_summary import NEW_MAPPING, DataSummary, PixelMapping

BadImages = Literal["stop", "skip"]
_GIVEN = "The given set"
_IF_ELSEWHERE = " If they lie elsewhere, add ::images=FOLDER to the path."
_LAYOUT_OPTIONS = ("table", "path", "label", "group", "level", "ignore", "unlabelled", "keep")


def open_images(
    path: str | os.PathLike[str] | Images,
    *,
    labels: Values = None,
    groups: Values = None,
    root: str | None = None,
    bad_images: BadImages = "stop",
    cache: Location | None = None,
    pixels: PixelMapping | None = None,
) -> ImageSet:
    """Open and check the images at `path`, whatever their layout. Some or all may have no label.

    `path` may end in options, such as `::split=train`. A relative one starts from `root`.
    `pixels` scales deep images as those of another set were, and not by their own range.
    Images in memory may take the place of `path`, with their `labels` and `groups`.
    """
    return Opener(root, bad_images, cache, pixels, needs_labels=False).open(path, labels, groups)


@dataclass(frozen=True)
class Opener:
    """By default for work that needs labels, so that images without one are left out."""

    root: str | None = None
    bad_images: BadImages = "stop"
    cache: Location | None = None
    pixels: PixelMapping | None = None
    needs_labels: bool = True
    known_classes: Sequence[str] = ()
    """Those of a classifier, which are in no doubt whatever they are called."""
    recorded: DataSummary | None = None
    """What a run read there before. Loose files are decoded by the same rules again."""

    def open(self, given: Images, labels: Values = None, groups: Values = None) -> ImageSet:
        """A path, an Address, or images in memory."""
        is_plain = labels is None and groups is None
        if isinstance(given, str | os.PathLike | Address):
            if not is_plain:
                raise InputError(
                    "labels= and groups= go with images in memory. Name the columns of a table at "
                    "a path as in 'PATH::label=COLUMN::group=COLUMN'."
                )
            return self._at(
                given if isinstance(given, Address) else Address.parse(os.fspath(given))
            )
        if is_plain and isinstance(given, ImageSet) and self._suits(given):
            return given.only_rows(given.labels >= 0) if self.needs_labels else given
        return self.open_items(items_of(given, labels, groups))[0]

    def open_items(self, items: Sequence[Item]) -> tuple[ImageSet, list[Record]]:
        """And the records in the items' order, whose locations are the set's files."""
        listing = list_items(items, self.pixels or NEW_MAPPING, self.known_classes)
        if self.needs_labels:
            if not any(item.label for item in items):
                raise InputError(
                    "These images have no labels. Give one for each, as in labels=['cat', 'dog']."
                )
            _leave_out_unlabelled(listing, _GIVEN)
        images = self._check(Address(""), None, Location(_GIVEN), listing, self.pixels)
        held = {r.location.path: r.content for r in listing.records if r.content is not None}
        self._report(images, _GIVEN)
        return replace(images, in_memory=held), listing.records

    def open_loose(self, address: Address) -> ImageSet:
        """Every image file at a path, as `predict` finds them: no folder or table is a label."""
        location = _require_path(address, self.root)
        listing = list_loose(address, location)
        images = self._check(address, self.cache or user_cache(), location, listing, self.pixels)
        self._report(images, str(location))
        return images

    def _suits(self, images: ImageSet) -> bool:
        is_read_alike = not self.pixels or self.pixels.key == images.pixels.key
        return is_read_alike and bool(images.counts or not self.needs_labels)

    def _at(self, address: Address) -> ImageSet:
        shown, cache = redact(address.where), self.cache or user_cache()
        if address.where.startswith(demo.PREFIX):
            location = demo.write_demo(address.where, cache)
        elif address.where.startswith("hf://"):
            location = fetch_from_hub(address.where)
        else:
            location = _require_path(address, self.root)
        is_folder = location.is_folder()
        files = walk(location) if is_folder else [single_file(location)]
        folder = location if is_folder else location.parent
        try:
            images = self._read(FilesAtPath(address, folder, files, not is_folder, cache), location)
        except Question as question:
            raise Question(f"{shown}: {question.problem}", question.choices) from None
        self._report(images, shown)
        return images

    def _report(self, images: ImageSet, shown: str) -> None:
        damaged = [entry for entry in images.skipped if entry.damaged]
        # A pack lists what was left out when it was made; its own images are all good.
        if damaged and images.layout != "pack":
            if self.bad_images == "stop":
                named = name_some((f"{each.path}: {each.reason}" for each in damaged), 10, "\n  ")
                raise InputError(
                    f"{shown} has {len(damaged)} bad image(s):\n  {named}\nRepair them, or skip "
                    "them with data.bad_images=skip (--skip-bad for `reap data`)."
                )
            reasons = name_some(what_was_left_out(damaged), 5, "\n  ")
            log.warning(f"Skipping {len(damaged)} bad image(s) in {shown}\n  {reasons}")
        if options := images.pixels.as_options():
            log.info(f"Reading the pixels of {shown} with {options}")
        for warning in images.warnings:
            log.warning(f"{shown}: {warning}")

    def _read(self, given: FilesAtPath, location: Location) -> ImageSet:
        address = given.address
        if address.layout in (None, "pack") and (pack := _find_pack(given)):
            images = self._read_pack(pack, given, location)
        else:
            kept = ",".join(filter(None, [address.keep, *self.known_classes]))
            given = replace(given, address=replace(address, keep=kept))
            listing = list_images(given)
            settle_classes(listing, given.address)
            if self.needs_labels:
                _leave_out_unlabelled(listing, location)
            if address.group and listing.records and listing.layout != "parquet":
                listing.records = with_groups(listing.records, given)
            pixels = self.pixels or self._earlier_mapping
            images = self._check(given.address, given.cache, location, listing, pixels)
        return images.only_classes(address.wanted_classes) if address.wanted_classes else images

    @property
    def _earlier_mapping(self) -> PixelMapping | None:
        return self.recorded.earlier_mapping if self.recorded else None

    def _read_pack(self, pack: Location, given: FilesAtPath, location: Location) -> ImageSet:
        if options := [f"::{name}=" for name in _LAYOUT_OPTIONS if getattr(given.address, name)]:
            raise InputError(
                f"{pack} is a pack, whose labels are fixed. Remove {', '.join(options)} from its "
                "path, or pack the download again with that."
            )
        images = read_pack(pack)
        mapping = given.address.pixels(self.pixels or images.pixels)
        if mapping.key != images.pixels.key:
            listing = _listing_of_pack(images, mapping)
            checked = self._check(given.address, given.cache, location, listing, mapping)
            images = replace(checked, pack=images.pack)
        if self.needs_labels and images.unlabelled:
            listing = _listing_of_pack(images, images.pixels)
            _leave_out_unlabelled(listing, location)
            images = images.only_rows(images.labels >= 0)
            return replace(images, skipped=tuple(listing.skipped), warnings=(*listing.warnings,))
        return images

    def _check(
        self,
        address: Address,
        cache: Location | None,
        location: Location,
        listing: Listing,
        pixels: PixelMapping | None,
    ) -> ImageSet:
        layout = listing.layout
        records = [row for row in listing.records if address.is_wanted(row.class_name)]
        if listing.records and not records:
            names = name_some(sorted(listing.classes)) or "none"
            raise InputError(f"No class passes the filter. {location} has {names}.")
        found = scan(
            records,
            location,
            cache,
            address.pixels(pixels or NEW_MAPPING),
            fit_range=pixels is None and not address.range,
            keep_blank=self._earlier_mapping is not None,
        )
        skipped = (*listing.skipped, *found.bad)
        if not found.table.num_rows or (layout == "pack" and found.bad):
            faults = found.bad or [entry for entry in skipped if entry.damaged] or skipped
            reasons = name_some((f"{entry.path}: {entry.reason}" for entry in faults), 3, "; ")
            may_lie_elsewhere = listing.label_source and not found.bad
            fix = _IF_ELSEWHERE if may_lie_elsewhere else ""
            raise InputError(
                f"{location} has no usable images. {reasons or 'None is listed'}.{fix}"
            )
        images = ImageSet(
            records[0].location, found.table, layout, skipped, found.pixels, listing.label_source
        ).ordered()
        warnings = [*listing.warnings, *found.warnings, *copied_classes(images)]
        if lost := sorted({record.class_name for record in records} - {"", *images.counts}):
            warnings.append(
                f"No class was made of {name_some(lost)}: all its images are bad. Repair them."
            )
        if address.range and not found.has_deep_images:
            warnings.append("::range= has no effect, since all the images have 8 bits. Remove it.")
        return replace(images, warnings=tuple(warnings))


def check_path(path: str, root: str | None) -> None:
    """The part of opening that costs nothing."""
    address = Address.parse(path)
    if is_stored(address):
        _require_path(address, root)


def is_stored(address: Address) -> bool:
    """On a disk or in a bucket, and not drawn or downloaded as it is opened."""
    return not address.where.startswith((demo.PREFIX, "hf://"))


def _require_path(address: Address, root: str | None) -> Location:
    location = address.locate(root)
    try:
        if location.exists():
            return location
        beside = [child.name for child in location.parent.children()]
    except OSError as error:
        raise InputError(f"Cannot reach {location}: {first_line(error)}") from None
    fix = "Check the path and data.root, or run `reap data prepare`." if root else "Check the path."
    raise InputError(f"{location} does not exist.{did_you_mean(location.name, beside)} {fix}")


def _leave_out_unlabelled(listing: Listing, location: object) -> None:
    if not (names := [record.name for record in listing.records if not record.class_name]):
        return
    if not listing.classes:
        problem = (
            f"{location} has images, such as {names[0]}, but no class folders or labels. Put each "
            "class in a folder, or add a CSV of path and label."
        )
        raise InputError("\n".join([problem, *listing.warnings]))
    listing.records = [record for record in listing.records if record.class_name]
    listing.skipped += [Skipped(name, "no label") for name in names]
    listing.warnings.append(
        f"Left out {len(names)} image(s) without a label: {name_some(names, 3)}. Label any that "
        "belong."
    )


def _find_pack(given: FilesAtPath) -> Location | None:
    folders = [file.location.parent for file in given.files if file.parts[-1] == MANIFEST]
    if folders:
        by_name, wanted = {folder.name: folder for folder in folders}, given.address.split
        if wanted is None and len(by_name) > 1:
            choices = {f"::split={name}": "that pack" for name in by_name}
            raise Question("There are several packs.", choices)
        name, *others = choose_splits(dict.fromkeys(by_name, ""), wanted, given.folder)
        if others:
            raise InputError(f"Packs cannot be joined. Name one, as in ::split={name}.")
        return by_name[name]
    if any(file.parts[-1].startswith(SHARD_PREFIX) for file in given.files):
        raise InputError(f"{given.folder} is an unfinished pack. Run `reap data pack` again.")
    return None


def _listing_of_pack(pack: ImageSet, mapping: PixelMapping) -> Listing:
    """A pack holds the original files, so they can be read with another mapping."""
    is_shrunk = pack.pack and pack.pack.short_side and pack.pixels.range
    if is_shrunk and mapping.as_options() != pack.pixels.as_options():
        raise InputError(
            f"{pack.home} was shrunk to 8 bits with {pack.pixels.as_options()}, so it cannot be "
            f"read with {mapping.as_options() or 'no range'}. Use the original images."
        )
    packed_at = (pack.home / MANIFEST).info().mtime_ns or 0
    records = [
        Record(r["name"], r["class_name"], pack.file(n), r["offset"], r["length"], packed_at, group)
        for n, (r, group) in enumerate(zip(pack.table.to_pylist(), pack.groups, strict=True))
    ]
    return Listing("pack", "", records, list(pack.skipped))
