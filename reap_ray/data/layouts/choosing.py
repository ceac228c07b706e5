"""Each layout says what it would read. If all that fit agree, that is read; otherwise we ask."""

from collections.abc import Callable, Collection
from functools import partial

from reap_ray.common.errors import InputError, first_line, name_some
from reap_ray.data.class_names import class_key
from reap_ray.data.file_types import ARCHIVE_EXTENSIONS, is_note, why_unread
from reap_ray.data.layouts.folders.classes import list_folders, may_have_classes
from reap_ray.data.layouts.folders.companions import ignored_by
from reap_ray.data.layouts.listing import FilesAtPath, Listing
from reap_ray.data.layouts.names import are_numbers_for
from reap_ray.data.layouts.questions import (
    MisfitError,
    NoLabelsError,
    NoSuchSplitError,
    Question,
    tally,
)
from reap_ray.data.layouts.splits import ALL, split_in
from reap_ray.data.layouts.tables import parquet
from reap_ray.data.layouts.tables.entries import list_label_file, report_unlisted
from reap_ray.data.layouts.tables.files import SPREADSHEETS, label_files
from reap_ray.data.layouts.tables.matching import ImageFinder

Readings = dict[str, Listing | InputError]
"""By the option that picks each."""
LAYOUTS = ("pack", "folders", "unlabelled", "csv", "json", "parquet", "chestx", "isic")
_FOLDERS, _TABLE = "::layout=folders", "::table="


def list_images(given: FilesAtPath) -> Listing:
    address, images = given.address, given.images
    if address.layout not in (None, *LAYOUTS):
        raise InputError(f"Unknown layout '{address.layout}'. Use {', '.join(LAYOUTS)}.")
    wants_table = address.table or address.path or address.label or address.images
    ignores_files = address.ignore and any(ignored_by(image, address) for image in images)
    wants_folders = address.level or address.layout in ("folders", "unlabelled") or ignores_files
    if images and wants_folders and not wants_table:
        return list_folders(given)

    readings, misfits = _readings(given, with_folders=not (wants_table or address.layout))
    if not readings:
        of_splits = [why for why in misfits.values() if isinstance(why, NoSuchSplitError)]
        reasons = of_splits or misfits.values()
        is_meant = images or given.is_one_file or wants_table or address.split
        raise InputError(name_some(reasons if is_meant else [], 4, "\n") or _why_nothing(given))
    if address.table == ALL:
        readings = _joined(readings, list(readings))
    elif address.split == ALL or "," in (address.split or ""):
        readings = _joined(readings, _splits(readings))
    listing = _agreed(readings)
    if listing.listed and not given.is_one_file:
        report_unlisted(listing, given)
    if len(listing.classes) < 2:
        for option, why in misfits.items():
            if option.endswith(SPREADSHEETS) or isinstance(why, NoLabelsError):
                listing.warnings.append(str(why))
    return listing


def _readings(given: FilesAtPath, with_folders: bool) -> tuple[Readings, dict[str, MisfitError]]:
    """Those that fit, and why the others do not. A file that cannot be parsed fits."""
    readings, misfits, finder = Readings(), dict[str, MisfitError](), ImageFinder(given)

    def attempt(option: str, read: Callable[[], Listing]) -> None:
        try:
            readings[option] = read()
        except MisfitError as error:
            misfits[option] = error
        except InputError as error:
            readings[option] = error

    address = given.address
    for source in [] if address.layout == "parquet" else label_files(finder):
        attempt(_TABLE + source.name, partial(list_label_file, source, finder))
    may_be_parquet = address.layout in (None, "parquet") and not address.table
    if may_be_parquet and (files := parquet.image_files(given)):
        attempt("::layout=parquet", partial(parquet.list_parquet, given, files))
    if with_folders and given.images and (not readings or may_have_classes(given.images)):
        attempt(_FOLDERS, partial(list_folders, given))
    folders = readings.get(_FOLDERS)
    if isinstance(folders, Listing) and len(folders.classes) < 2 and len(readings) > 1:
        del readings[_FOLDERS]
    return readings, misfits


def _splits(readings: Readings) -> dict[str, str]:
    """By option, where there is one label file for each of several splits."""
    splits = {o: split for o in readings if o.startswith(_TABLE) and (split := split_in(o))}
    return splits if len(set(splits.values())) == len(splits) > 1 else {}


def _joined(readings: Readings, options: Collection[str]) -> Readings:
    """With those of `options` as one, if they have the same columns and never disagree."""
    parts = [each for option in options if isinstance(each := readings[option], Listing)]
    for error in (readings[option] for option in options):
        if isinstance(error, InputError):
            raise error
    if not parts:
        return readings
    whole = Listing(parts[0].layout, "; ".join(part.label_source for part in parts))
    columns = {part.label_columns for part in parts}
    if (example := _example({option: readings[option] for option in options})) or len(columns) > 1:
        raise InputError(f"These cannot be joined: {whole.label_source}.{example} Name one file.")
    records = (record for part in parts for record in part.records)
    whole.records = list({(r.place, r.class_name): r for r in records}.values())
    for part in parts:
        whole.skipped += part.skipped
        whole.warnings += part.warnings
        whole.listed |= part.listed
    return {"::layout=csv": whole} | {o: each for o, each in readings.items() if o not in options}


def _agreed(readings: Readings) -> Listing:
    for reading in readings.values():
        if isinstance(reading, InputError) and len(readings) == 1:
            raise reading
        if isinstance(reading, Listing) and all(_implies(reading, r) for r in readings.values()):
            return reading
    choices, splits = dict[str, str](), _splits(readings)
    for option, reading in sorted(readings.items(), key=lambda item: item[0] != _FOLDERS):
        if isinstance(reading, Question) and option == _FOLDERS:
            choices |= reading.choices
        elif option in splits:
            choices[f"::split={splits[option]}"] = f"{option[len(_TABLE) :]}, {_shown(reading)}"
        else:
            choices[option] = _shown(reading)
    if splits or sum(option.startswith(_TABLE) for option in readings) > 1:
        choices[f"::{'split' if splits else 'table'}={ALL}"] = "the label files together"
    raise Question(f"It can be read in several ways.{_example(readings)}", choices)


def _example(readings: Readings) -> str:
    """An image on which they differ, since their counts may not."""
    first: dict[tuple[str, int], str] = {}
    listings = (reading for reading in readings.values() if isinstance(reading, Listing))
    for record in (record for each in listings for record in each.records if record.class_name):
        other = first.setdefault(record.place, record.class_name)
        if other != record.class_name:
            return f" {record.name} is '{other}' in one, and '{record.class_name}' in another."
    return ""


def _implies(listing: Listing, other: Listing | InputError) -> bool:
    """They put the same images in the same classes, which `other` may only number."""
    if other is listing or isinstance(other, InputError):
        return other is listing
    ours, theirs = (
        {r.place: r.class_name for r in each.records if r.class_name} for each in (listing, other)
    )
    pairs = {(theirs.get(image, ""), name) for image, name in ours.items()}
    are_alike = all(class_key(first) == class_key(second) for first, second in pairs)
    return ours.keys() == theirs.keys() and (are_alike or are_numbers_for(pairs))


def _shown(reading: Listing | InputError) -> str:
    if isinstance(reading, Listing):
        bad = sum(entry.damaged for entry in reading.skipped)
        return tally(record.class_name for record in reading.records) + f"; {bad} bad" * bool(bad)
    return reading.problem if isinstance(reading, Question) else first_line(reading)


def _why_nothing(given: FilesAtPath) -> str:
    fix = "It needs class folders, a table of paths and labels, or Parquet files of images."
    if archives := given.ending_in(*ARCHIVE_EXTENSIONS):
        fix = f"Unpack {archives[0].name} first."
    elif not given.images and (others := [f.name for f in given.files if not is_note(f.name)]):
        fix = f"It holds {name_some(others, 3)}: {why_unread(others[0])}."
    where = given.files[0].location if given.is_one_file else given.folder
    return f"Found no {'label file' if given.images else 'images'} in {where}. {fix}"
