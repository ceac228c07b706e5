"""Defaults, then `extends`, then the job file, then `key=value` overrides."""

import copy
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import ValidationError

from reap_ray.common.errors import InputError, did_you_mean, name_some
from reap_ray.common.text import redact, slug
from reap_ray.config.fields import Section
from reap_ray.config.limits import within_limits
from reap_ray.config.schema import Job
from reap_ray.config.yaml_text import MAX_DEPTH, parse_yaml, read_yaml

SECTIONS: dict[str, type[Section]] = {
    name: field.annotation
    for name, field in Job.model_fields.items()
    if isinstance(field.annotation, type) and issubclass(field.annotation, Section)
}
FIELDS = {name: field for name, field in Job.model_fields.items() if name not in SECTIONS} | {
    f"{section}.{name}": field
    for section, model in SECTIONS.items()
    for name, field in model.model_fields.items()
}
_NESTED = {"data.val": r"\[", "eval.about": r"\{(?!\})"}
"""Keys that take text, unless it starts like this."""


def bundled_jobs() -> dict[str, Path]:
    package = Path(__file__).resolve().parents[1]
    in_wheel = package / "job_files"
    folder = in_wheel if in_wheel.is_dir() else package.parent / "jobs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def find_job(name: str | Path, beside: Path = Path()) -> Path:
    """A job file by its path, or a bundled job by its name."""
    path = beside / Path(name).expanduser()
    if path.is_file():
        return path
    bundled = bundled_jobs()
    if (stem := str(name).removesuffix(".yaml")) in bundled:
        return bundled[stem]
    raise InputError(
        f"No job file {path}.{did_you_mean(path.stem, bundled)} "
        f"Give a YAML file or a bundled job: {', '.join(bundled)}."
    )


def load_job(name: str | Path, overrides: Iterable[str] = ()) -> Job:
    path = find_job(name)
    values = _read_with_parents(path, ())
    values.setdefault("name", slug(path.stem))
    for key, value in parse_overrides(overrides):
        _assign(values, key, value)
    return within_limits(validate_job(values))


def own_keys(name: str | Path | None, overrides: Iterable[str] = ()) -> list[str]:
    """The keys that the user set: in the overrides, and in the file unless it is a bundled job."""
    pairs = parse_overrides(overrides)
    if name and (path := find_job(name).resolve()) not in bundled_jobs().values():
        pairs += [pair for pair in read_yaml(path).items() if pair[0] != "extends"]
    return [
        dotted
        for key, value in pairs
        for dotted in ([f"{key}.{inner}" for inner in value or {}] if key in SECTIONS else [key])
    ]


def with_values(job: Job, changes: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> Job:
    """A validated copy of `job` with dotted keys, or whole sections, changed."""
    values = job.model_dump()
    for key, value in changes.items() if isinstance(changes, Mapping) else changes:
        _assign(values, key, value)
    return within_limits(validate_job(values))


def parse_overrides(overrides: Iterable[str]) -> list[tuple[str, Any]]:
    pairs = []
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key:
            raise InputError(f"'{redact(override)}' is not key=value. Write, say, train.epochs=5.")
        # Paths and names may hold '#', ': ' or digits alone, which YAML would read otherwise.
        annotation = FIELDS[key].annotation if key in FIELDS else None
        is_nested = bool(re.match(_NESTED.get(key, "(?!)"), text))
        is_optional = key in ("tracking.uri", *_NESTED) or key.startswith("eval.about.")
        is_text = annotation is str or (is_optional and text != "null" and not is_nested)
        pairs.append((key, text if is_text else parse_yaml(text, f"The value of {key}")))
    return pairs


def _read_with_parents(path: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in children or len(children) > MAX_DEPTH:
        raise InputError(f"'extends' loops or runs over {MAX_DEPTH} deep at {path}. Remove one.")
    own = read_yaml(path)
    if not isinstance(own, dict):
        raise InputError(f"{path} must hold 'key: value' lines, such as 'kind: source'.")
    values: dict[str, Any] = {}
    if (parent := own.pop("extends", None)) is not None:
        if not isinstance(parent, str):
            raise InputError(f"'extends' in {path} must name one job file.")
        values = _read_with_parents(find_job(parent, path.parent), (*children, path.resolve()))
        values.pop("name", None)
    for key, value in own.items():
        _assign(values, key, value)
    return values


def _assign(values: dict[str, Any], key: str, value: Any) -> None:
    """Sections merge. Every value inside one, `sweep.grid` too, is replaced whole."""
    if key in SECTIONS:
        if not isinstance(value, dict | None):
            example = next(iter(SECTIONS[key].model_fields))
            raise InputError(f"'{key}' is a section. Set a key in it, such as {key}.{example}.")
        for name, inner in (value or {}).items():
            _assign(values, f"{key}.{name}", inner)
        return
    section, _, rest = key.partition(".")
    name, _, entry = rest.partition(".")
    field = f"{section}.{name}" if rest else key
    if field not in FIELDS or (entry and not _is_mapping(FIELDS[field].annotation)):
        raise InputError(f"Unknown key '{key}'.{_suggest_key(key)}")
    holder = values.setdefault(section, {}) if rest else values
    value = copy.deepcopy(value)
    if entry:
        earlier = holder.get(name)
        holder[name] = {**(earlier if isinstance(earlier, dict) else {}), entry: value}
    elif get_origin(FIELDS[field].annotation) is list and not isinstance(value, list | None):
        holder[name] = [value]
    else:
        holder[name or key] = value


def _is_mapping(annotation: Any) -> bool:
    return any(get_origin(each) is dict for each in (annotation, *get_args(annotation)))


def _suggest_key(key: str) -> str:
    same_name = [known for known in FIELDS if known.split(".")[-1] == key.split(".")[-1]]
    if same_name:
        return f" Did you mean {' or '.join(map(repr, same_name))}?"
    return did_you_mean(key, [*FIELDS, *SECTIONS]) or " docs/reference.md lists every key."


def validate_job(values: Mapping[str, Any]) -> Job:
    try:
        return Job.model_validate(values)
    except ValidationError as error:
        raise InputError(describe_invalid(error)) from None


def describe_invalid(error: ValidationError, prefix: str = "") -> str:
    """One sentence per key, with the alternatives of a union joined."""
    problems: dict[str, list[str]] = {}
    for found in error.errors():
        # Pydantic puts the member's type into the location of a union's error.
        parts = [str(part) for part in found["loc"]]
        key = prefix + ".".join(
            p for p in parts if not p.startswith(("constrained-", "literal[", "function-"))
        )
        given = found["input"]
        if not isinstance(given, dict):
            key = f"{key}={redact(repr(given))[:80]}"
        message = found["msg"].removeprefix("Value error, ").removeprefix("Input ")
        problems.setdefault(key, []).append(message)
    lines = [f"{key or 'job'}: {', or '.join(messages)}" for key, messages in problems.items()]
    return name_some(lines, separator="; ") + "."
