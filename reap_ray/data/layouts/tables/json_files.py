"""What labelling tools and other code write as JSON. Each reader gives a row for each label."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from reap_ray.common.errors import InputError, first_line
from reap_ray.data.file_types import has_image_extension
from reap_ray.data.layouts.splits import split_in
from reap_ray.data.layouts.tables.matching import ImageFinder
from reap_ray.data.layouts.tables.table import Table, as_text, distinct_names, tidy
from reap_ray.data.tree import File

Entries = Iterator[dict[str, Any]]
JSON_FILES = (".json", ".jsonl", ".ndjson", ".manifest")
_FILE = "file name"


def _parse(text: str, name: str) -> Any:
    def parse(part: str, lines_before: int) -> Any:
        try:
            return json.loads(part)
        except (ValueError, RecursionError) as error:
            line = lines_before + getattr(error, "lineno", 1)
            reason = getattr(error, "msg", first_line(error))
            raise InputError(f"{name}, line {line}: {reason}. Fix the JSON.") from None

    if name.lower().endswith(".json") and not re.search(r"}\s*\n{", text):
        return parse(text, 0)
    lines = enumerate(re.split(r"\r\n?|\n", text))
    return [parse(line, number) for number, line in lines if line.strip()]


def _label_studio(tasks: list[dict[str, Any]]) -> Entries:
    """A column for each question. Skipped annotations and a model's predictions do not count."""
    for task in tasks:
        texts = [value for value in task["data"].values() if isinstance(value, str)]
        files = [text for text in texts if has_image_extension(text.partition("?X")[0])]
        yield {_FILE: (file := (files or texts)[0])}
        for annotation in task["annotations"]:
            for result in [] if annotation.get("was_cancelled") else annotation["result"]:
                answers = result.get("value", {}).get(result["type"])
                for answer in answers if isinstance(answers, list) else []:
                    label = "/".join(answer) if isinstance(answer, list) else answer  # a taxonomy
                    yield {_FILE: file, result.get("from_name", "label"): label}


def _fiftyone(content: dict[str, Any]) -> Entries:
    classes = content["classes"] or []
    names = {form: name for n, name in enumerate(classes) for form in (n, str(n))}
    names |= {name: name for name in classes}
    for stem, labels in content["labels"].items():
        for each in (labels if isinstance(labels, list) else [labels]) or [None]:
            label = each["label"] if isinstance(each, dict) else each
            is_index = classes and isinstance(label, int | float) and label != -1
            yield {_FILE: stem, "label": names[label] if is_index else names.get(label, label)}


def _coco(content: dict[str, Any]) -> Entries:
    files = {image["id"]: image["file_name"] for image in content["images"]}
    used = {each["category_id"] for each in content.get("annotations", [])}
    names = distinct_names({c["id"]: c["name"] for c in content["categories"] if c["id"] in used})
    yield from ({_FILE: file} for file in files.values())
    for each in content.get("annotations", []):
        yield {_FILE: files[each["image_id"]], "label": names[each["category_id"]]}


def _coop(content: dict[str, Any]) -> Entries:
    names = distinct_names({number: name for rows in content.values() for _, number, name in rows})
    for split, rows in content.items():
        yield from ({_FILE: path, "label": names[n], "split": split} for path, n, _ in rows)


def _papers_list(content: dict[str, Any]) -> Entries:
    """It names either every class of the data set, or just those of its own split."""
    names, used = content["label_names"], sorted(set(content["image_labels"]))
    if len(names) != len(used):
        names = [names[label] for label in used if label in range(len(names))]
    name_of = dict(zip(used, names if len(set(names)) == len(used) else used, strict=True))
    for path, label in zip(content["image_names"], content["image_labels"], strict=True):
        yield {_FILE: path, "label": name_of[label]}


def _easyset(content: dict[str, Any], file: File, finder: ImageFinder) -> Entries:
    """A folder without images stays as a row, which is then reported as missing."""
    for name, root in zip(content["class_names"], content["class_roots"], strict=True):
        images = finder.images_under(file, root)
        yield from ({_FILE: path, "label": name} for path in images or [root])


def _export(content: Any, file: File, finder: ImageFinder) -> tuple[str, Entries] | None:
    """The tool's format, if it is one, and its entries, which are yet to be read."""
    if _all_are(content, dict) and {"data", "annotations"} <= content[0].keys():
        return "Label Studio's JSON", _label_studio(content)
    if not isinstance(content, dict):
        return None
    if "classes" in content and isinstance(content.get("labels"), dict):
        return "FiftyOne's labels", _fiftyone(content)
    if {"images", "categories"} <= content.keys():
        return "COCO JSON", _coco(content)
    if "image_labels" in content:
        return "the lists label_names, image_names and image_labels", _papers_list(content)
    if "class_roots" in content:
        return "the lists class_names and class_roots", _easyset(content, file, finder)
    rows: Any = content.get("train")
    if _all_are(rows, list) and list(map(type, rows[0])) == [str, int, str]:
        return "CoOp's splits", _coop(content)
    return None


def json_table(text: str, file: File, finder: ImageFinder) -> Table:
    name, content = file.name, _parse(text, file.name)
    if not (export := _export(content, file, finder)):
        return _plain_table(content, name)
    kind, entries = export
    try:
        table = _of_records(entries, name)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"Cannot read {name} as {kind} ({error!r}). Export it again.") from None
    labelled = {cells[0] for cells in table.rows if cells[1:]}
    rows = dict.fromkeys(tuple(row) for row in table.rows if row[1:] or row[0] not in labelled)
    return Table(name, table.header, list(map(list, rows)), "json")


def _plain_table(content: Any, name: str) -> Table:
    """Of records or rows, alone or by split; of columns; or of a mapping in either direction."""
    if isinstance(content, dict):
        values = list(content.values())
        tables = {key: v for key, v in content.items() if _all_are(v, dict) or _all_are(v, list)}
        if len(tables) == 1:
            (content,) = tables.values()
        elif tables and all(map(split_in, tables)):
            content = [
                {**(row if isinstance(row, dict) else dict(enumerate(row, 1))), "split": split}
                for split, rows in tables.items()
                for row in rows
            ]
        elif _all_are(values, dict) and all(key.isdecimal() for key in values[0]):  # from pandas
            content = [{title: content[title].get(row) for title in content} for row in values[0]]
        elif _all_are(values, dict):
            content = [{"name": key, **fields} for key, fields in content.items()]
        elif not _all_are(values, list) or any(map(has_image_extension, content)):
            content = [list(pair) for pair in content.items()]
        elif sum(has_image_extension(as_text(v[:1])) for v in values if v) == 1 < len(values):
            content = [dict(zip(content, row, strict=False)) for row in zip(*values, strict=False)]
        else:
            content = [[path, label] for label, paths in content.items() for path in paths]
    if _all_are(content, dict):
        return _of_records(map(_flat, content), name)
    return Table(name, None, tidy(content) if _all_are(content, list) else [])


def _flat(value: Any, title: str = "") -> dict[str, Any]:
    """With a column for each field of a nested object."""
    if _all_are(value, dict):
        parts = [_flat(each, title) for each in value]
        return {key: [each[key] for each in parts if key in each] for p in parts for key in p}
    if not isinstance(value, dict):
        return {title: value}
    fields = (_flat(each, f"{title}.{key}".lstrip(".")) for key, each in value.items())
    return {key: each for flat in fields for key, each in flat.items()}


def _of_records(records: Iterable[dict[str, Any]], name: str) -> Table:
    records = list(records)
    titles = list(dict.fromkeys(key for record in records for key in record))
    return Table(name, titles, tidy([record.get(key) for key in titles] for record in records))


def _all_are(values: Any, kind: type) -> bool:
    return isinstance(values, list) and bool(values) and all(isinstance(v, kind) for v in values)
