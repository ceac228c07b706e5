"""Lists of paths and labels: any CSV, and the JSON files of the paper's code."""

import json

from reap_ray.common.errors import InputError
from reap_ray.data.file_types import has_image_extension
from reap_ray.data.image_set import Skipped
from reap_ray.data.layouts.listing import Download, Listing
from reap_ray.data.layouts.matching import match_images
from reap_ray.data.layouts.sheets import find_header, find_row, read_cells, read_rows, text_of
from reap_ray.data.tree import File, composed

_PATH_KEYS = (
    *("path", "filepath", "imagepath", "filename", "file", "image", "imagename", "img"),
    *("imageid", "id"),
)
_LABEL_KEYS = ("classname", "label", "labels", "class", "category", "target", "wnid")
_JSON_KEYS = ("label_names", "image_names", "image_labels")


def _is_bare_row(cells: list[str]) -> bool:
    return len(cells) == 2 and has_image_extension(cells[0]) and not has_image_extension(cells[1])


def list_csv(download: Download) -> Listing | None:
    sheets = [
        file
        for file in download.ending_in(".csv", ".tsv")
        if find_header(file, _PATH_KEYS, _LABEL_KEYS) or find_row(file, _is_bare_row)
    ]
    if not sheets:
        return None
    sheet = download.choose_file(sheets)
    listing, entries = Listing(), []
    for path, label in _csv_entries(sheet):
        if path and label:
            entries.append((path, label))
        else:
            reason = f"no {'label' if path else 'path'} in {sheet.name}"
            listing.skipped.append(Skipped(path or f"a row labelled '{label}'", reason, True))
    return match_images(download, sheet, entries, listing)


def _csv_entries(sheet: File) -> list[tuple[str, str]]:
    if not find_header(sheet, _PATH_KEYS, _LABEL_KEYS) and (top := find_row(sheet, _is_bare_row)):
        return [(cells[0], "".join(cells[1:2])) for cells in read_cells(sheet, *top)]
    rows = read_rows(sheet, _PATH_KEYS, _LABEL_KEYS)
    if not rows:
        return []
    path, label = (
        next(key for key in keys if key in rows[0]) for keys in (_PATH_KEYS, _LABEL_KEYS)
    )
    return [(row[path], row[label]) for row in rows]


def list_json(download: Download) -> Listing | None:
    lists = [
        file
        for file in download.ending_in(".json")
        if '"image_labels"' in text_of(file.location.read_bytes())
    ]
    if not lists:
        return None
    file = download.choose_file(lists)
    try:
        content = json.loads(text_of(file.location.read_bytes()))
        names, paths, labels = (content[key] for key in _JSON_KEYS)
        class_names = _names_of_labels(names, labels)
        entries = [
            (str(path), class_names[label]) for path, label in zip(paths, labels, strict=True)
        ]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(
            f"Cannot read {file.location} ({error}). It must hold the lists "
            f"{', '.join(_JSON_KEYS)}, the last two of one length."
        ) from None
    return match_images(download, file, entries, Listing())


def _names_of_labels(names: list[str], labels: list[int]) -> dict[int, str]:
    """A file lists either every class of the data set, or just those of its own split."""
    used = sorted(set(labels))
    if len(used) == len(names):
        chosen = names
    elif all(isinstance(label, int) and 0 <= label < len(names) for label in used):
        chosen = [names[label] for label in used]
    else:
        chosen = []
    if len(set(chosen)) != len(used):
        chosen = [str(label) for label in used]
    return {label: composed(str(name)) for label, name in zip(used, chosen, strict=True)}
