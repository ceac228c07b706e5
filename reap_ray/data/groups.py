"""Which images show the same thing: by a table's column, or by a class's subfolders."""

from contextlib import suppress

from reap_ray.common.errors import InputError, did_you_mean, name_some
from reap_ray.data.image_set import ImageSet
from reap_ray.data.layouts.listing import FilesAtPath, Record
from reap_ray.data.layouts.names import is_wrapper
from reap_ray.data.layouts.splits import SPLIT_NAMES
from reap_ray.data.layouts.tables.entries import image_column_of
from reap_ray.data.layouts.tables.files import all_label_files
from reap_ray.data.layouts.tables.matching import ImageFinder
from reap_ray.data.layouts.tables.table import Table


def with_groups(records: list[Record], given: FilesAtPath) -> list[Record]:
    """From every table that has the column of `::group=`, whatever gave the labels."""
    wanted, finder = str(given.address.group), ImageFinder(given)
    titles: list[str] = []
    groups: dict[str, str] = {}
    for _, file, table, _ in all_label_files(finder):
        with suppress(InputError):
            if isinstance(table, Table):
                paths = table.values(image_column_of(table, file, finder))
                titles += table.titles
                for path, value in zip(
                    paths, table.values(table.named(wanted, "group")), strict=True
                ):
                    if value and len(found := finder.find(file, path)) == 1:
                        groups[found[0].location.path] = value
    if not any(record.location.path in groups for record in records):
        known = f" Its tables have {name_some(dict.fromkeys(titles), 20)}." if titles else ""
        raise InputError(
            f"No table in {given.folder} gives these images a '{wanted}' for ::group=."
            f"{did_you_mean(wanted, set(titles) - {wanted})}{known} Add a CSV with the images' "
            "paths and that column, or put each group in a subfolder of its class."
        )
    return [record._replace(group=groups.get(record.location.path, "")) for record in records]


def subfolders(images: ImageSet) -> list[list[str]]:
    """For each image, the folders between its class's and itself, but for the likes of images/."""
    return list(map(_subfolders, images.short_names, images.table["class_name"].to_pylist()))


def _subfolders(name: str, class_name: str) -> list[str]:
    folders = f"/{name}".partition(f"/{class_name}/")[2].split("/")[:-1]
    return [
        folder
        for folder in folders
        if not (folder == class_name or is_wrapper(folder) or folder.lower() in SPLIT_NAMES)
    ]
