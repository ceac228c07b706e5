"""Parquet files that hold the images themselves, as on the Hugging Face hub, or only labels."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from reap_ray.common.errors import InputError, first_line, name_some
from reap_ray.common.keys import content_key
from reap_ray.common.location import Location
from reap_ray.common.progress import log
from reap_ray.common.seal import is_sealed_and_whole, write_seal
from reap_ray.data.layouts.listing import FilesAtPath, Listing, Record
from reap_ray.data.layouts.names import means_masks
from reap_ray.data.layouts.questions import Question
from reap_ray.data.layouts.splits import choose_splits, named_splits
from reap_ray.data.layouts.tables.labels import labels_and_splits, rows_of_split
from reap_ray.data.layouts.tables.table import Table, as_text, distinct_names
from reap_ray.data.packs.parquet_shards import Encoded, write_shards
from reap_ray.data.tree import File

_SHARD_NUMBER = r"(?i)([-_/]?\d+(-of-\d+.*)?)?\.parquet$"


def fetch_from_hub(uri: str) -> Location:
    """Download the Parquet files under `hf://datasets/OWNER/NAME[@REVISION][/PATH]`."""
    from huggingface_hub import snapshot_download

    from reap_ray.common.hub import explain_hub_errors

    parsed = re.fullmatch(r"hf://datasets/([^/]+/[^/@]+)(?:@([^/]+))?/?(.*)", uri)
    if parsed is None:
        raise InputError(f"Cannot read {uri}. Write hf://datasets/OWNER/NAME[@REVISION][/PATH].")
    repository, revision, inner = parsed.groups()
    pattern = inner if inner.endswith(".parquet") else f"{inner}*.parquet"
    otherwise = "You can also download it elsewhere and give the folder."
    with explain_hub_errors(f"the data '{uri}'", otherwise):
        folder = snapshot_download(
            repository, repo_type="dataset", revision=revision, allow_patterns=pattern
        )
    return Location.of(str(folder)) / inner


def holds_images(file: File) -> bool:
    return bool(_image_columns(_open(file).schema_arrow))


def image_files(given: FilesAtPath) -> list[File]:
    return list(filter(holds_images, given.ending_in(".parquet")))


def read_table(files: list[File]) -> Table:
    """All but the columns of images and of arrays, with the names of Hugging Face's classes."""
    schema = _open(files[0]).schema_arrow
    images = _image_columns(schema)
    titles = [
        column.name
        for column in schema
        if column.name not in images
        and (not pa.types.is_nested(column.type) or column.name in ("label", "labels"))
    ]
    rows = []
    for parquet in map(_open, files):
        if parquet.schema_arrow.names != schema.names:
            raise InputError(f"{files[0].name} and its fellows differ in their columns. Give one.")
        names = _class_names(parquet.schema_arrow)
        for row in parquet.read(titles).to_pylist():
            for title in names.keys() & row.keys():  # -1 is its mark for no label
                row[title] = names[title].get(row[title], None if row[title] == -1 else row[title])
            rows.append([as_text(row.get(title)).strip() for title in titles])
    return Table(name_some((file.name for file in files), 1, " "), titles, rows)


def list_parquet(given: FilesAtPath, found: list[File]) -> Listing:
    address, by_split = given.address, defaultdict(list)
    shards = {file: re.sub(_SHARD_NUMBER, "", file.name) for file in found}
    common = posixpath.commonpath([posixpath.dirname(name) for name in shards.values()])
    for file, name in shards.items():
        by_split[name.removeprefix(common).lstrip("/")].append(file)
    files = [file for each in by_split.values() for file in each]
    if len(by_split) > 1 or named_splits(by_split, address.split or ""):
        held = {split: f"{len(each)} file(s)" for split, each in by_split.items()}
        files = [f for s in choose_splits(held, address.split, "its files") for f in by_split[s]]
        address = replace(address, split=None)
    table, schema = read_table(files), _open(files[0]).schema_arrow
    columns = _image_columns(schema)
    pictures = [column for column in columns if not means_masks(column)] or columns
    if address.path not in columns and (address.path or len(pictures) > 1):
        choices = {f"::path={column}": "reads that column" for column in columns}
        raise Question(f"It is unclear which column of {table.name} holds the images.", choices)
    blanks = [""] * len(table.rows)
    groups = table.values(table.named(address.group, "group")) if address.group else blanks
    labels, splits = labels_and_splits(table, set(), address)
    rows = rows_of_split(splits or blanks, labels.values, table.name, address)

    folder = _unpacked(files, address.path or pictures[0], given)
    index = (folder / "index.parquet").read_table().to_pylist()
    listing = Listing("parquet", f"{table.name}, column '{labels.option}'" * bool(labels.option))
    for row, image in ((row, index[row]) for row in rows):
        place = (folder / image["file"], image["offset"], image["length"], 0, groups[row])
        listing.records.append(Record(image["name"], labels.values[row], *place))
    return listing


def _unpacked(files: list[File], column: str, given: FilesAtPath) -> Location:
    """Compressed row groups cannot be read one image at a time, so they are copied once."""
    key = content_key([(str(file.location), file.size, file.modified_ns) for file in files], column)
    folder = given.cache / "unpacked" / key
    if not is_sealed_and_whole(folder):
        log.info(f"Copying the images of {given.folder} into {folder}")
        rows = write_shards((image for file in files for image in _images(file, column)), folder)
        (folder / "index.parquet").write_table(pa.Table.from_pylist([r._asdict() for r in rows]))
        write_seal(folder, folder.file_sizes())
    return folder


def _open(file: File) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(file.location.filesystem.open_input_file(file.location.path))
    except (OSError, pa.ArrowException) as error:
        reason = first_line(error)
        raise InputError(f"Cannot read {file.location}: {reason} Download it again.") from None


def _image_columns(schema: pa.Schema) -> list[str]:
    def are_images(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return bool(kind.get_field_index("bytes") >= 0)
        return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))

    return [column.name for column in schema if are_images(column.type)]


def _class_names(schema: pa.Schema) -> dict[str, dict[int, str]]:
    """Of each column that Hugging Face marks as a class label."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    listed = {title: kind["names"] for title, kind in features.items() if "names" in kind}
    return {title: distinct_names(dict(enumerate(names))) for title, names in listed.items()}


def _images(file: File, column: str) -> Iterator[Encoded]:
    batches = _open(file).iter_batches(64, columns=[column])
    for number, image in enumerate(each for batch in batches for each in batch[0].to_pylist()):
        image = image if isinstance(image, dict) else {"bytes": image}
        yield Encoded(image.get("path") or f"{file.name}#{number}", "", image["bytes"] or b"")
