"""JSON lists: those of the paper's code, and easyfsl's EasySet."""

import json
import posixpath
from contextlib import suppress

from reap_ray.common.errors import InputError
from reap_ray.common.location import Location
from reap_ray.data.file_types import has_image_extension
from reap_ray.data.image_set import Skipped
from reap_ray.data.layouts.listing import FilesAtPath, Listing, Record
from reap_ray.data.layouts.matching import ImageFinder
from reap_ray.data.tree import File, composed, walk

_LIST_KEYS = ("label_names", "image_names", "image_labels")
_EASYSET_KEYS = ("class_names", "class_roots")
_LEVELS_ABOVE = 3


def list_json(given: FilesAtPath) -> Listing | None:
    if given.address.path or given.address.label:
        return None
    keys_of = {}
    for file in given.possible_label_files(".json"):
        with suppress(InputError):  # the search for any label table reports it
            text = given.text_of(file)
            for keys in (_EASYSET_KEYS, _LIST_KEYS):
                if f'"{keys[-1]}"' in text:
                    keys_of[file] = keys
    if not keys_of:
        return None
    file = given.choose_file(list(keys_of))
    try:
        content = json.loads(given.text_of(file))
        lists = [content[key] for key in keys_of[file]]
        if keys_of[file] == _EASYSET_KEYS:
            return _list_class_roots(given, file, list(zip(*lists, strict=True)))
        names, paths, labels = lists
        class_names = _names_of_labels(names, labels)
        entries = [
            (str(path), class_names[label]) for path, label in zip(paths, labels, strict=True)
        ]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(
            f"Cannot read {file.location} ({error}). It must hold the lists "
            f"{', '.join(keys_of[file])}, the last two of one length."
        ) from None
    return ImageFinder(given).match(file, entries, given.listing_from(file))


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


def _list_class_roots(given: FilesAtPath, file: File, classes: list[tuple[str, str]]) -> Listing:
    listing, others = given.listing_from(file), []
    for name, root in classes:
        folder = _find_folder(given, file, str(root))
        files = walk(folder) if folder else []
        if not any(has_image_extension(each.name) for each in files):
            reason = f"no images there, though class_roots in {file.name} lists it"
            listing.skipped.append(Skipped(str(root), reason, True))
        for each in files:
            named = each._replace(parts=(posixpath.normpath(str(root)), *each.parts))
            if has_image_extension(each.name):
                listing.records.append(Record.of(named, composed(str(name))))
            else:
                others.append(named)
    listing.leave_out_other_types(others)
    return listing


def _find_folder(given: FilesAtPath, file: File, root: str) -> Location | None:
    """EasySet's paths start from wherever its scripts ran, so the longest ending counts."""
    starts = [Location.of(given.address.images)] if given.address.images else []
    if not starts:
        starts = [file.location.parent / ("../" * up) for up in range(_LEVELS_ABOVE + 1)]
    parts = root.replace("\\", "/").rstrip("/").split("/")
    endings = ("/".join(parts[cut:]) for cut in range(len(parts)))
    places = (start / ending for ending in endings for start in starts)
    return next((place for place in places if place.is_folder()), None)
