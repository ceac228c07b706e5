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
_FORM = "Give a CSV or Excel table with the columns class and description."


def read_descriptions(given: str | Mapping[str, str], classes: Collection[str]) -> dict[str, str]:
    """By class. Some may have none."""
    if isinstance(given, Mapping):
        pairs = [(str(name), str(text).strip()) for name, text in given.items()]
        return _by_class(pairs, classes, "`describe`")
    address = Address.parse(given)
    file = Location.of(address.where)
    return _by_class(_pairs(_rows(file, address.encoding), classes, file.name), classes, file.name)


def _rows(file: Location, encoding: str | None) -> Rows:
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
    return cut_plainly(text, file.name)


def _pairs(rows: Rows, classes: Collection[str], name: str) -> list[tuple[str, str]]:
    def named_in(column: int) -> int:
        cells = {cells[column] for cells in rows if cells[column:]}
        return len(set(known_spellings(cells, classes).values()))

    columns = range(max(map(len, rows), default=0))
    if len(columns) < 2 or not named_in(of_class := max(columns, key=named_in)):
        raise InputError(f"{name} describes none of the classes, {name_some(classes)}. {_FORM}")
    titles = list(map(title_key, rows[0]))
    if "description" in titles or not known_spellings(rows[0][of_class:][:1], classes):
        rows = rows[1:]
    if long := [cells for cells in rows if len(cells) > max(2, len(titles))]:
        raise InputError(
            f"{name} has too many cells in the row '{', '.join(long[0])[:60]}'. Put quotes around "
            "a description that holds a comma."
        )
    others = [column for column in columns if column != of_class]
    others = [column for column in others if titles[column:][:1] == ["description"]] or others
    if len(others) > 1:
        raise InputError(
            f"{name} has {len(columns)} columns. Title one of them description, and put quotes "
            "around a description that holds a comma."
        )
    padded = (cells + [""] * len(columns) for cells in rows)
    return [(cells[of_class], " ".join(cells[others[0]].split())) for cells in padded]


def _by_class(
    pairs: Iterable[tuple[str, str]], classes: Collection[str], name: str
) -> dict[str, str]:
    pairs = list(pairs)
    known, found = known_spellings({written for written, _ in pairs}, classes), dict[str, str]()
    for written, text in pairs:
        if text and written in known and found.setdefault(known[written], text) != text:
            raise InputError(f"{name} describes '{known[written]}' twice. Keep one description.")
    unknown = [repr(written) for written, _ in pairs if written not in known]
    if unknown and (left := [each for each in classes if each not in known.values()]):
        raise InputError(
            f"{name} describes {name_some(unknown)}, which is no class here, and not "
            f"{name_some(left)}. Correct its spelling, remove it, or add it with --classes."
        )
    return found
