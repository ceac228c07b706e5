"""From a path to an ImageSet."""

import os
from dataclasses import replace
from typing import Literal

from reap_ray.common.errors import InputError, did_you_mean, first_line, name_some
from reap_ray.common.location import Location, user_cache
from reap_ray.common.progress import log
from reap_ray.common.text import redact
from reap_ray.data import demo, packs
from reap_ray.data.address import Address
from reap_ray.data.class_checks import doubts_about_classes
from reap_ray.data.groups import with_groups
from reap_ray.data.image_set import ImageSet
from reap_ray.data.layouts.detection import list_labelled
from reap_ray.data.layouts.listing import FilesAtPath, Listing, Record
from reap_ray.data.layouts.parquet import fetch_from_hub
from reap_ray.data.layouts.splits import choose_split
from reap_ray.data.overview import what_was_left_out
from reap_ray.data.parquet_shards import SHARD_PREFIX
from reap_ray.data.scan import scan
from reap_ray.data.tree import single_file, walk
from reap_ray.runs.data_summary import PixelMapping


def open_images(
    path: str | os.PathLike[str],
    *,
    root: str | None = None,
    bad_images: Literal["stop", "skip"] = "stop",
    cache: Location | None = None,
    pixels: PixelMapping | None = None,
) -> ImageSet:
    """Open and check the labelled images at `path`, whatever their layout.

    `path` may end in options, such as `::split=train`. A relative one starts from `root`.
    `pixels` scales deep images as those of another set were, and not by their own range.
    """
    address = Address.parse(os.fspath(path))
    shown, cache = redact(address.where), cache or user_cache()
    if address.where.startswith(demo.PREFIX):
        location = demo.write_demo(address.where, cache)
    elif address.where.startswith("hf://"):
        location = fetch_from_hub(address.where)
    else:
        location = _require_path(address, root)
    images = _read(address, location, cache, pixels)

    damaged = [entry for entry in images.skipped if entry.damaged]
    # A pack lists what was left out when it was made; its own images are all good.
    if damaged and images.layout != "pack":
        if bad_images == "stop":
            named = name_some((f"{entry.path}: {entry.reason}" for entry in damaged), 10, "\n  ")
            raise InputError(
                f"{shown} has {len(damaged)} bad image(s):\n  {named}\nRepair them, or skip them "
                "with data.bad_images=skip (--skip-bad for `reap data`)."
            )
        reasons = name_some(what_was_left_out(damaged), 5, "\n  ")
        log.warning(f"Skipping {len(damaged)} bad image(s) in {shown}\n  {reasons}")
    if options := images.pixels.as_options():
        log.info(f"Reading the pixels of {shown} with {options}")
    for warning in images.warnings:
        log.warning(f"{shown}: {warning}")
    return images


def check_path(path: str, root: str | None) -> None:
    """The part of opening that costs nothing."""
    address = Address.parse(path)
    if not address.where.startswith((demo.PREFIX, "hf://")):
        _require_path(address, root)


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


def _read(
    address: Address, location: Location, cache: Location, pixels: PixelMapping | None
) -> ImageSet:
    is_folder = location.is_folder()
    files = walk(location) if is_folder else [single_file(location)]
    folder = location if is_folder else location.parent
    given = FilesAtPath(address, folder, files, not is_folder, cache)
    if address.layout in (None, "pack") and (pack := _find_pack(given)):
        if address.path or address.label or address.group or address.level or address.ignore:
            raise InputError(
                f"{pack} is a pack, whose labels are fixed. Remove ::path=, ::label=, ::group=, "
                "::level= and ::ignore= from its path, or pack the download again with them."
            )
        images = packs.read_pack(pack)
        mapping = address.pixels(pixels or images.pixels)
        if mapping.as_options() != images.pixels.as_options():
            images = _read_again(images, given, location, mapping)
    else:
        images = _check(given, location, *list_labelled(given), pixels)
    wanted = address.wanted_classes()
    return images.only_classes(wanted) if wanted else images


def _check(
    given: FilesAtPath,
    location: Location,
    layout: str,
    listing: Listing,
    pixels: PixelMapping | None,
) -> ImageSet:
    address, wanted = given.address, given.address.wanted_classes()
    records = [row for row in listing.records if not wanted or row.class_name in wanted]
    if listing.records and not records:
        names = sorted({row.class_name for row in listing.records})
        raise InputError(f"No class passes the filter. {location} has {name_some(names)}.")
    if address.group and records and layout != "parquet":
        records = with_groups(records, given)
    mapping = address.pixels(pixels or PixelMapping())
    found = scan(records, location, given.cache, mapping, pixels is None and not address.range)
    skipped = (*listing.skipped, *found.bad)
    if not found.table.num_rows or (layout == "pack" and found.bad):
        faults = found.bad or [entry for entry in skipped if entry.damaged] or skipped
        reasons = name_some((f"{entry.path}: {entry.reason}" for entry in faults), 3, "; ")
        fix = "" if found.bad else " If they lie elsewhere, add ::images=FOLDER to the path."
        if layout == "csv" and not found.bad and not given.is_one_file:
            fix += " To read folders alone, add ::layout=folders."
        raise InputError(f"{location} has no usable images. {reasons or 'None is listed'}.{fix}")
    images = ImageSet(
        records[0].location, found.table, layout, skipped, found.pixels, listing.label_source
    ).ordered()
    warnings = [*listing.warnings, *found.warnings, *doubts_about_classes(images)]
    if lost := sorted({record.class_name for record in records} - images.counts.keys()):
        warnings.append(
            f"No class was made of {name_some(lost)}: all its images are bad. Repair them."
        )
    if address.range and not found.has_deep_images:
        warnings.append("::range= has no effect, since all the images have 8 bits. Remove it.")
    return replace(images, warnings=tuple(warnings))


def _find_pack(given: FilesAtPath) -> Location | None:
    folders = [file.location.parent for file in given.files if file.parts[-1] == packs.MANIFEST]
    if folders:
        by_name = {folder.name: folder for folder in folders}
        return choose_split(by_name, given.address.split, given.folder)
    if any(file.parts[-1].startswith(SHARD_PREFIX) for file in given.files):
        raise InputError(f"{given.folder} is an unfinished pack. Run `reap data pack` again.")
    return None


def _read_again(
    pack: ImageSet, given: FilesAtPath, location: Location, mapping: PixelMapping
) -> ImageSet:
    """A pack holds the original files, so they can be read with another mapping."""
    if pack.pack and pack.pack.short_side and pack.pixels.range:
        raise InputError(
            f"{pack.home} was shrunk to 8 bits with {pack.pixels.as_options()}, so it cannot be "
            f"read with {mapping.as_options() or 'no range'}. Use the original images."
        )
    packed_at = (pack.home / packs.MANIFEST).info().mtime_ns or 0
    records = [
        Record(
            row["name"],
            row["class_name"],
            pack.file(n),
            row["offset"],
            row["length"],
            packed_at,
            group,
        )
        for n, (row, group) in enumerate(zip(pack.table.to_pylist(), pack.groups, strict=True))
    ]
    listing = Listing("", records, list(pack.skipped))
    return replace(_check(given, location, "pack", listing, mapping), pack=pack.pack)
