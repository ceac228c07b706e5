"""Which layout the files are in, above all where label files and class folders both occur."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from reap_ray.common.errors import InputError, name_some
from reap_ray.data.file_types import ARCHIVE_EXTENSIONS, is_note, why_unread
from reap_ray.data.layouts.folder_doubts import look_like_portions
from reap_ray.data.layouts.folders import list_folders
from reap_ray.data.layouts.listing import FilesAtPath, Listing
from reap_ray.data.layouts.lists import list_json
from reap_ray.data.layouts.medical import list_chestx, list_isic
from reap_ray.data.layouts.parquet import list_parquet
from reap_ray.data.layouts.rivals import Comparison, Tables, find_tables, list_tables
from reap_ray.data.layouts.splits import SeveralSplitsError


def list_csv(given: FilesAtPath) -> Listing | None:
    tables = find_tables(given)
    if not tables.usable and tables.problems:
        raise InputError(tables.why_unused())
    return list_tables(given, tables.usable, tables) if tables.usable else None


# In the order they are tried: the most specific first. The last two are weighed together.
_SELF_EVIDENT: dict[str, Callable[[FilesAtPath], Listing | None]] = {
    "chestx": list_chestx,
    "isic": list_isic,
    "parquet": list_parquet,
    "json": list_json,
}
LAYOUTS = _SELF_EVIDENT | {"csv": list_csv, "folders": list_folders}


def list_labelled(given: FilesAtPath) -> tuple[str, Listing]:
    address = given.address
    chosen = address.layout or ("folders" if address.level or address.ignore else None)
    if chosen not in (None, *LAYOUTS, "pack"):
        raise InputError(f"Unknown layout '{chosen}'. Use pack, {', '.join(LAYOUTS)}.")
    wants_table = given.is_one_file or address.path or address.label or address.images
    for name, layout in LAYOUTS.items():
        is_tried = name in _SELF_EVIDENT or (name == "csv" and wants_table)
        if (name == chosen or (not chosen and is_tried)) and (listing := layout(given)):
            return name, listing
    if not (chosen or address.path or address.label) and (found := _table_or_folders(given)):
        return found
    raise _nothing_found(given, chosen)


def _table_or_folders(given: FilesAtPath) -> tuple[str, Listing] | None:
    tables = find_tables(given)
    try:
        folders = list_folders(given)
    except InputError as error:
        if tables.usable and not _leaves_class_folders_unlisted(given, error, tables):
            return "csv", list_tables(given, tables.usable, tables)
        raise _with_problems(error, tables) from None
    classes = sorted({record.class_name for record in folders.records}) if folders else []
    if not folders or len(classes) < 2 or look_like_portions(classes):
        if tables.usable:
            return "csv", list_tables(given, tables.usable, tables)
        if tables.problems:
            raise _unusable(tables)
    if not folders:
        return None
    if tables.has_undecoded_labels:
        raise _unusable(tables)

    comparisons = [Comparison.of(table, folders) for table in tables.usable]
    winners = [each for each in comparisons if each.table_wins(given)]
    if len(winners) == 1 or not all(each.is_redundant for each in winners):
        listing = list_tables(given, [each.table for each in winners], tables)
        listing.warnings += [
            f"{each.disagreement} The label file was used; ::layout=folders uses the folders."
            for each in winners
            if each.disagreement and listing.label_source.startswith(f"{each.table.file.name},")
        ]
        return "csv", listing
    unused = [warning for each in comparisons if (warning := each.why_unused(given))]
    folders.warnings += unused[:3]
    if tables.has_unused_spreadsheet:
        folders.warnings.append(f"The folders were taken as the classes. {tables.why_unused()}")
    return "folders", folders


def _leaves_class_folders_unlisted(given: FilesAtPath, error: InputError, tables: Tables) -> bool:
    """As in Tiny ImageNet, where train/ has class folders and only val/ has a label file."""
    if not isinstance(error, SeveralSplitsError) or given.address.split:
        return False
    for split in error.splits:
        with suppress(InputError):
            folders = list_folders(replace(given, address=replace(given.address, split=split)))
            if folders and not any(Comparison.of(t, folders).shared for t in tables.usable):
                return True
    return False


def _unusable(tables: Tables) -> InputError:
    return InputError(f"{tables.why_unused()} To read folders alone, add ::layout=folders.")


def _with_problems(error: InputError, tables: Tables) -> InputError:
    if not tables.problems:
        return error
    splits = error.splits if isinstance(error, SeveralSplitsError) else ()
    message = f"{tables.why_unused()}\n{error}"
    return SeveralSplitsError(message, splits) if splits else InputError(message)


def _nothing_found(given: FilesAtPath, layout: str | None) -> InputError:
    others = [file.name for file in given.files if not is_note(file.name)]
    if archives := given.ending_in(*ARCHIVE_EXTENSIONS):
        fix = f"Unpack {archives[0].name} first."
    elif others and not given.images and not given.is_one_file:
        fix = f"It holds {name_some(others, 3)}: {why_unread(others[0])}."
    else:
        fix = "It needs class folders, a CSV with path and label columns, a JSON list or Parquet."
    where = given.files[0].location if given.is_one_file else given.folder
    return InputError(
        f"Found no labelled images in {where}{f' as {layout}' if layout else ''}. {fix}"
    )
