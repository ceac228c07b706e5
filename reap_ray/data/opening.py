"""From a path to an ImageSet."""

import os
from collections.abc import Callable
from typing import Literal

from reap_ray.common.errors import InputError, did_you_mean, first_line, name_some
from reap_ray.common.location import Location, user_cache
from reap_ray.common.progress import log
from reap_ray.common.text import redact
from reap_ray.data import demo, packs
from reap_ray.data.address import Address
from reap_ray.data.image_set import ImageSet
from reap_ray.data.layouts.folders import list_folders
from reap_ray.data.layouts.listing import Download, Listing
from reap_ray.data.layouts.lists import list_csv, list_json
from reap_ray.data.layouts.medical import list_chestx, list_isic
from reap_ray.data.layouts.parquet import fetch_from_hub, list_parquet
from reap_ray.data.scan import scan
from reap_ray.data.shards import SHARD_PREFIX
from reap_ray.data.tree import single_file, walk
from reap_ray.runs.data_summary import PixelMapping

# In the order they are tried: the most specific first.
LAYOUTS: dict[str, Callable[[Download], Listing | None]] = {
    "chestx": list_chestx,
    "isic": list_isic,
    "parquet": list_parquet,
    "json": list_json,
    "csv": list_csv,
    "folders": list_folders,
}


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
        named = name_some((f"{entry.path}: {entry.reason}" for entry in damaged), 10, "\n  ")
        if bad_images == "stop":
            raise InputError(
                f"{shown} has {len(damaged)} bad image(s):\n  {named}\nRepair them, or skip them "
                "with data.bad_images=skip (--skip-bad for `reap data`)."
            )
        log.warning(f"Skipping {len(damaged)} bad image(s) in {shown}")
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
    download = Download(
        address, location if is_folder else location.parent, files, not is_folder, cache
    )
    wanted = address.wanted_classes()
    if address.layout in (None, "pack") and (pack := _find_pack(download)):
        images = packs.read_pack(pack)
    else:
        layout, listing = _list(download, location)
        records = [row for row in listing.records if not wanted or row.class_name in wanted]
        if wanted and not records:
            names = sorted({row.class_name for row in listing.records})
            raise InputError(f"No class passes the filter. {location} has {name_some(names)}.")
        mapping = address.pixels(pixels or PixelMapping())
        found = scan(records, location, cache, mapping, pixels is None and not address.range)
        home = records[0].location if records else location
        images = ImageSet(
            home, found.table, layout, (*listing.skipped, *found.bad), found.pixels
        ).ordered()
    if not len(images):
        reasons = name_some((f"{entry.path}: {entry.reason}" for entry in images.skipped), 3, "; ")
        raise InputError(
            f"{location} has no usable images. {reasons}{'. ' if reasons else ''}"
            "If they lie elsewhere, add ::images=FOLDER to the path."
        )
    return images.only_classes(wanted) if wanted else images


def _find_pack(download: Download) -> Location | None:
    manifests = [file for file in download.files if file.parts[-1] == packs.MANIFEST]
    if manifests:
        folders = [file.location.parent for file in manifests]
        return download.choose_split({folder.name: folder for folder in folders})
    if any(file.parts[-1].startswith(SHARD_PREFIX) for file in download.files):
        raise InputError(f"{download.folder} is an unfinished pack. Run `reap data pack` again.")
    return None


def _list(download: Download, location: Location) -> tuple[str, Listing]:
    chosen = download.address.layout
    if chosen not in (None, *LAYOUTS, "pack"):
        raise InputError(f"Unknown layout '{chosen}'. Use pack, {', '.join(LAYOUTS)}.")
    for name, layout in LAYOUTS.items():
        if chosen in (None, name) and (listing := layout(download)) is not None:
            return name, listing
    archives = download.ending_in(".zip", ".tar", ".gz", ".tgz")
    fix = (
        f"Unpack {archives[0].name} first."
        if archives
        else "It needs class folders, a CSV with path and label columns, a JSON list or Parquet."
    )
    raise InputError(
        f"Found no labelled images in {location}{f' as {chosen}' * bool(chosen)}. {fix}"
    )
