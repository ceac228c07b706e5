"""From the rows of a label file to a listing."""

from collections import defaultdict
from functools import partial

from reap_ray.common.errors import InputError, name_some
from reap_ray.data.image_set import Skipped
from reap_ray.data.layouts.listing import FilesAtPath, Listing, Record
from reap_ray.data.layouts.names import is_number
from reap_ray.data.layouts.questions import MisfitError, NoLabelsError
from reap_ray.data.layouts.splits import ALL, split_called, split_in
from reap_ray.data.layouts.tables.files import SPREADSHEETS, LabelFile, is_for_split
from reap_ray.data.layouts.tables.image_column import find_image_column
from reap_ray.data.layouts.tables.labels import labels_and_splits, rows_of_split
from reap_ray.data.layouts.tables.matching import ImageFinder, split_of, without_stand_ins
from reap_ray.data.layouts.tables.table import LABEL_TITLES, Table
from reap_ray.data.tree import File


def image_column_of(table: Table, file: File, finder: ImageFinder) -> int:
    finder.look_around(file, (cell for row in table.rows[:200] for cell in row))
    if not table.rows and file.name.lower().endswith(SPREADSHEETS):
        raise MisfitError(f"{table.name} has no rows of images and labels.")
    if table.rows and (path := finder.given.address.path):
        return table.named(path, "path")
    if table.rows and table.layout != "csv":
        return 0
    if (column := find_image_column(table, partial(finder.find, file))) is not None:
        return column
    raise (InputError if _may_hold_labels(table, file, finder) else MisfitError)(
        f"No column of {table.name} names the images here. {table.described()} Name the column "
        "with ::path=, and the images' folder with ::images= if they lie elsewhere."
    )


def _may_hold_labels(table: Table, file: File, finder: ImageFinder) -> bool:
    """In a shape that we do not know, or under names that we cannot match."""
    if not file.name.lower().endswith(SPREADSHEETS):
        return file.name.lower().endswith(".json") and finder.is_mentioned_in(file)
    columns = ((table.keys[column], set(table.values(column))) for column in table.columns)
    words = (
        cells for key, cells in columns if key in LABEL_TITLES or not all(map(is_number, cells))
    )
    is_long = 2 * len(table.rows) >= min(1000, len(finder.given.images))
    return is_long and any(1 < len(cells) <= len(table.rows) / 2 for cells in words)


def list_label_file(source: LabelFile, finder: ImageFinder) -> Listing:
    (name, file, table, warning), given = source, finder.given
    wanted = given.address.split
    own_split = _own_split(name, wanted)
    if isinstance(table, InputError):
        raise MisfitError(table) if wanted and own_split not in (None, wanted) else table
    column = image_column_of(table, file, finder)
    paths = table.values(column)
    labels, splits = labels_and_splits(table, {column}, given.address)
    # `0,cat` and `1,dog` number the classes, even if 0.jpg and 1.jpg are among the images.
    is_short = len(set(labels.values)) == len(paths) < len(given.images)
    if not any(labels.values) or (is_short and all(map(is_number, paths))):
        raise NoLabelsError(f"{name} has no labels. {table.described()} Name theirs with ::label=.")

    facts = zip(paths, labels.values, splits or [""] * len(paths), strict=True)
    found = without_stand_ins(paths, [finder.find(file, *row) for row in facts])
    places = map(_split_at, found, labels.values)
    splits = splits or [own_split or place for place in places]
    listed = {name: [image for images in found for image in images]}
    listing = Listing(table.layout, name, warnings=[warning] if warning else [], listed=listed)
    if table.layout == "csv":
        listing.label_columns = labels.option
        listing.label_source += (
            f", images in column '{table.titles[column]}' and labels in '{labels.option}'"
        )
    rows = rows_of_split(splits, labels.values, name, given.address)
    _add_rows(table, [(n, paths[n], labels.values[n], found[n]) for n in rows], listing)
    return listing


def report_unlisted(listing: Listing, given: FilesAtPath) -> None:
    """The images at the path that none of its label files names."""
    listed, wanted = [f for files in listing.listed.values() for f in files], given.address.split
    paths, folders = {f.location.path for f in listed}, {f.parts[:-1] for f in listed}
    unlisted = [image for image in given.images if image.location.path not in paths]
    # Test images are unlisted as a rule, and a split's file leaves the others' to theirs.
    is_one_split = wanted != ALL and wanted and all(_own_split(n, wanted) for n in listing.listed)
    is_usual = is_one_split or all(split_of(image) == "test" for image in unlisted)
    beside = [image for image in unlisted if image.parts[:-1] in folders or not wanted]
    reason = f"not in {name_some(listing.listed, 3)}; add a row for any that belongs"
    listing.leave_out(beside, reason, warn=not is_usual)


def _own_split(name: str, wanted: str | None) -> str | None:
    return wanted if wanted and is_for_split(name, wanted) else split_in(name)


def _split_at(images: list[File], label: str) -> str:
    """That of the folder in which a row's image lies, unless that is its class's."""
    folders = images[0].parts[:-1] if len(images) == 1 else ()
    return next((s for f in folders if f != label and (s := split_called(f))), "")


def _add_rows(table: Table, rows: list[tuple[int, str, str, list[File]]], listing: Listing) -> None:
    """Each as a record, or with why it was skipped."""
    images: dict[str, File] = {}
    labels: dict[str, set[str]] = defaultdict(set)
    for number, path, label, found in rows:
        is_fault = bool(label)
        if table.classes and label not in table.classes:
            problem, is_fault = "not one of the benchmark's classes", False
        elif extra := table.rows[number][len(table.columns) :]:
            problem = f"extra cells in {table.name} ({name_some(extra, 3)}); quote a label's commas"
            is_fault = True
        elif not found:
            problem = f"missing, though {table.name} lists it" if path else "no path"
        elif len(found) > 1 and len({file.location.read_bytes() for file in found}) > 1:
            problem = f"could be {found[0].name} or {found[1].name}; list its folder too"
        else:
            images.setdefault(found[0].location.path, found[0])
            labels[found[0].location.path] |= {label} - {""}
            continue
        listing.skipped.append(Skipped(path or f"a row labelled '{label}'", problem, is_fault))
    for key, image in images.items():
        if len(labels[key]) > 1:
            problem = f"listed as {name_some(sorted(labels[key]), 3, ' and ')} in {table.name}"
            listing.skipped.append(Skipped(image.name, problem, True))
        else:
            listing.records.append(Record.of(image, min(labels[key], default="")))
