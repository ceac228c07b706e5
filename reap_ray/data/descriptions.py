"""`adapt --describe`: a table that says in words what each class is."""

from collections.abc import Collection, Iterable, Mapping

from reap_ray.common.errors import InputError, name_some
from reap_ray.common.location import Location
from reap_ray.common.progress import log
from reap_ray.data.address import Address
from reap_ray.data.class_names import known_spellings
from reap_ray.data.layouts.tables.table import Rows, title_key
from reap_ray.data.layouts.tables.text import cut_plainly
from reap_ray.data.layouts.tables.workbooks import read_sheets
from reap_ray.data.text_files import read_text
from reap_ray.data.tree import single_file

_MAX_BYTES = 20_000_000
_CLASS_TITLES = ("class", "label", "code", "name", "id", "classname", "folder")
_FORM = "Give a CSV or Excel table with the columns class and description."


def read_descriptions(given: str | Mapping[str, str], classes: Collection[str]) -> dict[str, str]:
    """By class. Some may have none, and once all have a row, there may be rows for later ones."""
    if isinstance(given, Mapping):
        pairs = [(str(name), str(text).strip()) for name, text in given.items()]
        return _by_class(pairs, classes, "`describe`")
    address = Address.parse(given)
    file = Location.of(address.where)
    rows = _rows(file, address.encoding, classes)
    return _by_class(_pairs(rows, classes, file.name), classes, file.name)


def _count_classes(cells: Iterable[str], classes: Collection[str]) -> int:
    return len(set(known_spellings(set(cells), classes).values()))


def _rows(file: Location, encoding: str | None, classes: Collection[str]) -> Rows:
    if not file.exists() or file.is_folder():
        raise InputError(f"There is no file {file}. {_FORM}")
    if single_file(file).size > _MAX_BYTES:
        raise InputError(f"{file.name} is over {_MAX_BYTES:,} bytes. Keep one row for each class.")
    if file.name.lower().endswith(".xlsx"):
        sheets = [rows for rows in read_sheets(single_file(file)).values() if rows]
        if len(sheets) > 1:
            raise InputError(f"{file.name} has {len(sheets)} sheets. Keep only the descriptions.")
        return sheets[0] if sheets else []
    text, warning = read_text(file, file.name, encoding)
    if warning:
        log.warning(warning)

    def fit(rows: Rows) -> int:
        return _count_classes((cell for cells in rows if cells[1:] for cell in cells), classes)

    return cut_plainly(text, file.name, fit)


def _pairs(rows: Rows, classes: Collection[str], name: str) -> list[tuple[str, str]]:
    first = list(map(title_key, rows[0])) if rows else []
    has_header = bool({*first} & {*_CLASS_TITLES, "description"})
    has_header &= "description" in first or not _count_classes(rows[0] if rows else [], classes)
    titles, rows = (first, rows[1:]) if has_header else ([], rows)
    width = max(2, len(titles))
    if long := next((cells for cells in rows if len(cells) > width), None):
        raise InputError(
            f"{name} has too many cells in the row '{', '.join(long)[:60]}'. Put quotes around a "
            "description that holds a comma, or title the columns class and description."
        )
    columns = list(zip(*(cells + [""] * (width - len(cells)) for cells in rows), strict=True))

    def titled(*wanted: str) -> list[int]:
        return next(([titles.index(title)] for title in wanted if title in titles), [])

    naming = [
        place
        for place, cells in enumerate(columns)
        if _count_classes(cells, classes) and [place] != titled("description")
    ]
    if not naming:
        raise InputError(f"{name} describes none of the classes, {name_some(classes)}. {_FORM}")
    of_class = titled("class") or (naming[:1] if width == 2 else naming)
    of_text = titled("description") or [place for place in range(width) if place not in of_class]
    if len(of_class) > 1 or len(of_text) > 1:
        raise InputError(f"{name} has {width} columns. Title two of them class and description.")
    texts = (" ".join(text.split()) for text in columns[of_text[0]])
    return list(zip(columns[of_class[0]], texts, strict=True))


def _by_class(pairs: list[tuple[str, str]], classes: Collection[str], name: str) -> dict[str, str]:
    known, found = known_spellings({written for written, _ in pairs}, classes), dict[str, str]()
    unknown = [repr(written) for written, _ in pairs if written not in known]
    if unknown and (left := [each for each in classes if each not in known.values()]):
        raise InputError(
            f"{name} describes {name_some(unknown)}, which is no class here, and not "
            f"{name_some(left)}. Correct or remove that row; a header is class,description."
        )
    for written, text in pairs:
        if text and found.setdefault(own := known.get(written, written), text) != text:
            raise InputError(f"{name} describes '{own}' twice. Keep one description.")
    if not (described := found.keys() & set(classes)):
        raise InputError(f"{name} describes none of the classes, {name_some(classes)}. {_FORM}")
    log.info(f"{name} describes {len(described)} of the {len(classes)} classes")
    return found
