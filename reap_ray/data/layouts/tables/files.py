"""The files at a path that may hold labels, each read into tables."""

import re
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

from reap_ray.common.errors import InputError, did_you_mean
from reap_ray.data.file_types import has_image_extension, stem_of
from reap_ray.data.layouts.listing import FilesAtPath
from reap_ray.data.layouts.questions import Question
from reap_ray.data.layouts.splits import ALL, named_splits
from reap_ray.data.layouts.tables import parquet, text, workbooks
from reap_ray.data.layouts.tables.image_column import find_image_column, with_header
from reap_ray.data.layouts.tables.json_files import JSON_FILES, json_table
from reap_ray.data.layouts.tables.labels import labels_in
from reap_ray.data.layouts.tables.matching import ImageFinder
from reap_ray.data.layouts.tables.table import LABEL_TITLES, Table
from reap_ray.data.text_files import read_text
from reap_ray.data.tree import File

MAX_BYTES = 1_000_000_000
SPREADSHEETS = (".csv", ".tsv", ".xlsx", ".parquet", ".xls", ".ods", ".numbers")
_UNREAD = (".xls", ".ods", ".numbers", ".xml")
_HEAD = 64_000

# The downloads of ChestX, ISIC 2018 and HAM10000.
_FINDINGS = "Atelectasis Cardiomegaly Effusion Infiltration Mass Nodule Pneumothorax"
_ISIC = {"image", "mel", "nv", "bcc", "akiec", "bkl", "df", "vasc"}
_USUAL_FILES = ("data_entry_2017.csv", "data_entry_2017_v2020.csv", "sample_labels.csv", "training")
"""Of a download's label files, the benchmark uses the first that has one of these in its name."""
_EXTRA_FILES = ("bbox_list", "lesiongroupings", "hmnist")


class LabelFile(NamedTuple):
    name: str
    file: File
    table: Table | InputError
    """Or the reason why it has none."""
    warning: str = ""


def label_files(finder: ImageFinder) -> list[LabelFile]:
    """Those that the options, or a benchmark's rules, leave in question."""
    address, found = finder.given.address, all_label_files(finder)
    if address.table not in (None, ALL):
        if address.table not in (names := [each.name for each in found]):
            hint = did_you_mean(str(address.table), names) or " Give its path from there."
            raise InputError(f"{finder.given.folder} has no label file {address.table}.{hint}")
        found = [each for each in found if each.name == address.table]
    if address.split:
        found = [each for each in found if is_for_split(each.name, address.split)] or found
    return found if address.path or address.label else _with_benchmarks(found)


def _with_benchmarks(sources: list[LabelFile]) -> list[LabelFile]:
    """A download's usual label file stands for its others."""
    tables = {
        s.name: _as_benchmark(s.table) if isinstance(s.table, Table) else None for s in sources
    }
    if not (known := [s._replace(table=table) for s in sources if (table := tables[s.name])]):
        return sources
    usual = ([each for each in known if name in each.name.lower()] for name in _USUAL_FILES)
    others = [
        s for s in sources if not (tables[s.name] or any(e in s.name.lower() for e in _EXTRA_FILES))
    ]
    return next(filter(None, usual), known) + others


def _as_benchmark(table: Table) -> Table | None:
    """As a plain table of image and label. ChestX keeps the rows with one finding of seven."""
    keys, layout = table.keys, "isic"
    if not set(keys).isdisjoint(LABEL_TITLES):
        return None
    if {"imageindex", "findinglabels"} <= set(keys):
        layout, image, marks = "chestx", "imageindex", [table.named("Finding Labels", "label")]
    elif {"lesionid", "imageid", "dx"} <= set(keys):
        image, marks = "imageid", [table.named("dx", "label")]
    elif set(keys) >= _ISIC:
        image, marks = "image", [c for c in table.columns if keys[c] not in ("image", "")]
    else:
        return None
    spelt = str.capitalize if layout == "chestx" else str.upper
    pairs = zip(table.values(keys.index(image)), labels_in(table, marks).values, strict=True)
    classes = _FINDINGS.split() if layout == "chestx" else None
    return Table(table.name, None, [[path, spelt(label)] for path, label in pairs], layout, classes)


def is_for_split(name: str, wanted: str) -> bool:
    return any(named_splits([each], wanted) for each in (name, stem_of(name.rpartition("/")[2])))


def all_label_files(finder: ImageFinder) -> list[LabelFile]:
    found = []
    for file in _candidates(finder.given):
        try:
            found += _read(file, finder)
        except InputError as error:
            is_spreadsheet = file.name.lower().endswith(SPREADSHEETS)
            if finder.given.is_one_file or is_spreadsheet or finder.is_mentioned_in(file):
                found.append(LabelFile(file.name, file, error))
    return found


def _candidates(given: FilesAtPath) -> list[File]:
    """Without Excel's lock files, Kaggle's sample answers, and notes on one image each."""
    files = given.ending_in(*SPREADSHEETS, *JSON_FILES, ".xml", ".txt", ".tab", ".lst", ".list")
    if given.is_one_file or not files:
        return files
    stems = {name for image in given.images for name in (image.parts[-1], stem_of(image.parts[-1]))}
    notes = {file for file in files if stem_of(file.parts[-1]).removesuffix(".aux") in stems}
    files = [file for file in files if len(notes) < 2 or file not in notes]
    return [
        f for f in files if not re.match(r"~\$|readme|(.*sample.?)?submission", f.parts[-1].lower())
    ]


def _read(file: File, finder: ImageFinder) -> list[LabelFile]:
    name, find = file.name.lower(), cache(partial(finder.find, file))

    def lists_images(table: Table) -> bool:
        if finder.given.address.path or _as_benchmark(table):
            return True
        with suppress(Question):
            return find_image_column(table, find) is not None
        return True

    if name.endswith(_UNREAD):
        raise InputError(f"{file.name} is not read. If it holds the labels, save it as CSV.")
    if name.endswith(".parquet") and parquet.holds_images(file):
        return []
    if file.size > MAX_BYTES:
        raise InputError(f"{file.name} is over {MAX_BYTES:,} bytes. Split it.")
    if name.endswith(".parquet"):
        return [LabelFile(file.name, file, parquet.read_table([file]))]
    if name.endswith(".xlsx"):
        sheets = workbooks.read_sheets(file)
        finder.look_around(file, (c for rows in sheets.values() for row in rows[:200] for c in row))
        tables = [with_header(title, rows, find) for title, rows in sheets.items()]
        tables = workbooks.joined(file, list(filter(lists_images, tables)) or tables[:1])
        return [LabelFile(table.name, file, table) for table in tables]
    content, warning = read_text(file.location, file.name, finder.given.address.encoding)
    if name.endswith(JSON_FILES):
        return [LabelFile(file.name, file, json_table(content, file, finder), warning)]
    head = content[:_HEAD]
    finder.look_around(file, re.split(r'\s*[\n\t;|,"]\s*', head) + head.split())
    cut = text.cutter(head, lambda cell: has_image_extension(cell) or bool(find(cell)), finder)
    table = with_header(file.name, cut(head, file.name), find)
    if len(content) > _HEAD and lists_images(table):  # a large file of other data is not cut up
        table = with_header(file.name, cut(content, file.name), find)
    return [LabelFile(file.name, file, table, warning)]
