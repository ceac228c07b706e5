"""YAML as users type it, read within limits."""

import codecs
import re
from pathlib import Path
from typing import Any

import yaml

from reap_ray.common.errors import InputError

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 100_000


class _JobLoader(yaml.SafeLoader):
    """Refuses repeated keys, and reads scalars by YAML 1.2: `1e-5` is a number, `no` is text."""

    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in seen:
                problem = f"the key '{key.value}' appears twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}


class _JobDumper(yaml.SafeDumper):
    """Also quotes the text that the loader would take for a number."""


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]{0,30})",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": r"<<",
}.items():
    for _side in (_JobLoader, _JobDumper):
        _side.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


def _check_size(text: str, origin: str) -> None:
    """Count values with aliases expanded, before anything is built."""
    count = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, Loader=_JobLoader):
        if isinstance(event, yaml.AliasEvent):
            loops = any(anchor == event.anchor for anchor, _ in opened)
            count += MAX_VALUES if loops else sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = count - before
        count += 1
        if len(opened) > MAX_DEPTH or count > MAX_VALUES:
            raise InputError(
                f"{origin} nests more than {MAX_DEPTH} deep or expands to more than "
                f"{MAX_VALUES:,} values. Simplify it."
            )


def parse_yaml(text: str, origin: str) -> Any:
    try:
        _check_size(text, origin)
        return yaml.load(text, Loader=_JobLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        fix = "Indent with spaces, not tabs." if "\\t" in str(error.problem) else "Fix the YAML."
        raise InputError(f"{origin}{line}: {error.problem}. {fix}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{origin} is not YAML: {' '.join(str(error).split())}") from None


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes. Is it really a job file?")
    utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    # Text pasted from a web page is often indented with no-break spaces.
    return parse_yaml(text.replace("\N{NO-BREAK SPACE}", " "), str(path))


def dump_yaml(values: object) -> str:
    return yaml.dump(
        values, Dumper=_JobDumper, sort_keys=False, allow_unicode=True, default_flow_style=None
    )
