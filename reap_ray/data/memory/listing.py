"""Images in memory as a listing, which is then checked as that of a folder is."""

from collections import Counter
from collections.abc import Collection, Sequence

from reap_ray.common.errors import InputError, name_some
from reap_ray.common.location import Location
from reap_ray.data.class_names import usual_spellings
from reap_ray.data.image_set import Skipped
from reap_ray.data.layouts.listing import Listing, Record
from reap_ray.data.layouts.names import means_no_label
from reap_ray.data.memory.items import Item
from reap_ray.data.memory.sources import as_file
from reap_ray.data.pixels.raster import BadImageError
from reap_ray.data.tree import single_file
from reap_ray.runs.data_summary import PixelMapping

LAYOUT = "memory"


def list_items(items: Sequence[Item], pixels: PixelMapping, known: Collection[str]) -> Listing:
    """Its records are in the items' order. `known` classes are in no doubt."""
    counts = Counter(item.label for item in items if item.label)
    if odd := [repr(name) for name in counts if means_no_label(name) and name not in known]:
        raise InputError(
            f"The label {name_some(odd)} may mean no label. Give None for such an image, or "
            "another name if it is a class."
        )
    listing, spelling = Listing(LAYOUT, ""), usual_spellings(counts)
    for position, item in enumerate(items):
        try:
            record = _record(as_file(item.image, pixels), position)
        except (BadImageError, OSError) as error:
            listing.skipped.append(Skipped(item.name, str(error), damaged=True))
            continue
        label = spelling.get(item.label, "")
        listing.records.append(record._replace(name=item.name, class_name=label, group=item.group))
    return listing


def _record(file: Location | bytes, position: int) -> Record:
    if isinstance(file, Location):
        if not file.info().is_file:
            raise BadImageError("a folder; list its files" if file.exists() else "missing")
        if file.is_local:
            return Record.of(single_file(file), "")
        file = file.read_bytes()  # a set lies on one file system
    return Record("", "", Location(f"{LAYOUT}:{position}"), 0, len(file), 0, content=file)
