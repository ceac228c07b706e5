"""Hugging Face image sets: Parquet files, on a disk or on the hub."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from reap_ray.common.errors import InputError, first_line, name_some
from reap_ray.common.keys import content_key
from reap_ray.common.location import Location
from reap_ray.common.progress import log
from reap_ray.common.seal import is_sealed_and_whole, write_seal
from reap_ray.data.address import Address
from reap_ray.data.image_set import Skipped
from reap_ray.data.layouts.listing import FilesAtPath, Listing, Record
from reap_ray.data.layouts.splits import SPLIT_NAMES, choose_split
from reap_ray.data.parquet_shards import Encoded, write_shards
from reap_ray.data.tree import File, composed

_LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "category")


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


def list_parquet(given: FilesAtPath) -> Listing | None:
    splits = defaultdict(list)
    for file in given.ending_in(".parquet"):
        if _image_columns(_open(file).schema_arrow):
            splits[_split_of(file)].append(file)
    if not splits:
        return None
    files = choose_split(splits, given.address.split, given.folder)
    image_column, label_column = _columns(files[0], given.address)
    # Compressed row groups cannot be read one image at a time, so copy them into shards once.
    key = content_key(
        [(str(file.location), file.size, file.modified_ns) for file in files],
        image_column,
        label_column,
    )
    folder = given.cache / "unpacked" / key
    index = folder / "index.parquet"
    if not is_sealed_and_whole(folder):
        log.info(f"Copying the images of {given.folder} into {folder}")
        images = (image for file in files for image in _images(file, image_column, label_column))
        rows = list(write_shards(images, folder))
        index.write_table(pa.Table.from_pylist([row._asdict() for row in rows]))
        write_seal(folder, folder.file_sizes())
    listing = Listing(
        f"{name_some((file.name for file in files), 1, ' ')}, column '{label_column}'"
    )
    indexed = index.read_table().to_pylist()
    groups = _groups(files, given.address.group) if given.address.group else [""] * len(indexed)
    for row, group in zip(indexed, groups, strict=True):
        if row["class_name"]:
            place = (folder / row["file"], row["offset"], row["length"], 0, group)
            listing.records.append(Record(row["name"], row["class_name"], *place))
        else:
            listing.skipped.append(Skipped(row["name"], "no label", True))
    return listing


def _groups(files: list[File], column: str) -> list[str]:
    if column not in (names := _open(files[0]).schema_arrow.names):
        raise InputError(
            f"{files[0].location} has no column '{column}' for ::group=. Its columns are "
            f"{name_some(names, 20)}."
        )
    values = (value for file in files for value in _open(file).read([column])[column].to_pylist())
    return ["" if value is None else str(value) for value in values]


def _split_of(file: File) -> str:
    words = re.split(r"[-_./]", file.name.lower())
    named = [word for word in words if word in SPLIT_NAMES]
    return named[-1] if named else re.sub(r"-?\d+(-of-\d+.*)?\.parquet$", "", file.name)


def _open(file: File) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(file.location.filesystem.open_input_file(file.location.path))
    except (OSError, pa.ArrowException) as error:
        reason = first_line(error)
        raise InputError(f"Cannot read {file.location}: {reason} Download it again.") from None


def _image_columns(schema: pa.Schema) -> list[str]:
    def holds_images(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return bool(kind.get_field_index("bytes") >= 0)
        return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))

    return [column.name for column in schema if holds_images(column.type)]


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Of each column that Hugging Face marks as a class label."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    return {name: kind["names"] for name, kind in features.items() if "names" in kind}


def _columns(file: File, address: Address) -> tuple[str, str]:
    schema = _open(file).schema_arrow
    images = _image_columns(schema)
    others = [column.name for column in schema if not pa.types.is_nested(column.type)]
    others = [name for name in others if name not in (*images, address.group)]
    usual = [name for name in _LABEL_COLUMNS if name in others]
    labels = usual[:1] or [name for name in _class_names(schema) if name in others]
    if not labels and not address.label:
        table = _open(file).read(others)
        labels = [name for name in others if 1 < len(table[name].unique()) <= len(table) / 2]
    image, label = address.path or images[0], address.label or (len(labels) == 1 and labels[0])
    if image in images and label and label in others:
        return image, label
    raise InputError(
        f"Cannot tell the images and labels of {file.location}. Its columns are "
        f"{name_some(schema.names, 20)}. Name one with one label per image in ::label=, and one of "
        "images in ::path=."
    )


def _images(file: File, image_column: str, label_column: str) -> Iterator[Encoded]:
    parquet, columns = _open(file), [image_column, label_column]
    names = _class_names(parquet.schema_arrow).get(label_column, [])
    rows = (row for batch in parquet.iter_batches(64, columns=columns) for row in batch.to_pylist())
    for number, row in enumerate(rows):
        image, label = row[image_column], row[label_column]
        image = image if isinstance(image, dict) else {"bytes": image}
        if isinstance(label, int) and 0 <= label < len(names):
            label = names[label]
        class_name = "" if label in (None, -1) else composed(str(label))
        yield Encoded(
            image.get("path") or f"{file.name}#{number}", class_name, image["bytes"] or b""
        )
