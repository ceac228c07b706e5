"""YAML 1.2 as users type it, read within limits."""

import codecs
import io
import re
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, AliasEvent, CollectionEndEvent, CollectionStartEvent
from ruamel.yaml.constructor import ConstructorError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from reap_ray.common.errors import InputError

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 100_000
_PLAIN_NUMBER = re.compile(
    r"[-+]?(0|[1-9]\d{0,30}|(\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)"
)
_CONVERTED_TAG = re.compile(r"tag:yaml\.org,2002:(int|float|timestamp|value)")


class _JobConstructor(SafeConstructor):
    """Keys are text, and so are names such as `007`, `2024_01` and `2024-01-31`."""

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        is_converted = node.id == "scalar" and _CONVERTED_TAG.fullmatch(str(node.tag))
        if is_converted and not _PLAIN_NUMBER.fullmatch(node.value):
            return node.value
        return super().construct_object(node, deep)

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[str, Any]:
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}

    def flatten_mapping(self, node: Any) -> None:
        """ruamel.yaml's own check quotes the values, and passes over a mapping with `<<`."""
        seen = set()
        for key, _ in node.value if node.merge is None else ():
            if (name := str(key.value)) in seen:
                problem = f"the key '{name}' appears twice"
                raise ConstructorError(problem=problem, problem_mark=key.start_mark)
            seen.add(name)
        super().flatten_mapping(node)


def _yaml() -> YAML:
    """A new one each time, since it keeps state. Its C loader knows only YAML 1.1."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _JobConstructor
    yaml.composer.warn_double_anchors = False
    yaml.representer.sort_base_mapping_type_on_output = False
    return yaml


def _check_size(text: str, origin: str) -> None:
    """Count values with aliases expanded, before anything is built."""
    count = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in _yaml().parse(text):
        if isinstance(event, AliasEvent):
            loops = any(anchor == event.anchor for anchor, _ in opened)
            count += MAX_VALUES if loops else sizes.get(event.anchor, 1)
        elif isinstance(event, CollectionStartEvent):
            opened.append((event.anchor, count))
        elif isinstance(event, CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = count - before
        count += 1
        if len(opened) > MAX_DEPTH or count > MAX_VALUES:
            raise InputError(
                f"{origin} nests more than {MAX_DEPTH} deep or expands to more than "
                f"{MAX_VALUES:,} values. Simplify it."
            )


def parse_yaml(text: str, origin: str) -> Any:
    return deepcopy(_parsed(text, origin))


@lru_cache(maxsize=256)  # a job file takes 50 ms, and a run's is read many times
def _parsed(text: str, origin: str) -> Any:
    try:
        _check_size(text, origin)
        return _yaml().load(text)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        fix = "Indent with spaces, not tabs." if "\\t" in str(error.problem) else "Fix the YAML."
        raise InputError(f"{origin}{line}: {error.problem}. {fix}") from None
    except (YAMLError, ValueError, KeyError, AssertionError) as error:
        raise InputError(f"{origin} is not YAML: {' '.join(str(error).split())}") from None


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes. Is it really a job file?")
    is_wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    # Text pasted from a web page is often indented with no-break spaces.
    return parse_yaml(text.replace("\N{NO-BREAK SPACE}", " "), str(path))


def dump_yaml(values: object) -> str:
    text = io.StringIO()
    _yaml().dump(values, text)
    return text.getvalue()
