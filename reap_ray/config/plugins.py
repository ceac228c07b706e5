"""A researcher's own method, selection rule, fill or head, named as `package.module:name`."""

import inspect
import pkgutil
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from reap_ray.common.errors import InputError, did_you_mean, first_line
from reap_ray.common.keys import content_key
from reap_ray.config.loading import describe_invalid
from reap_ray.config.schema import Job


def load_plugin(
    key: str, name: str, arguments: Mapping[str, Any], built_in: Collection[str]
) -> Callable[..., Any] | None:
    """The named function with its checked arguments bound, or None for one of `built_in`."""
    if name in built_in:
        if arguments:
            raise InputError(f"{key}={name} takes no arguments. Set {key}_args={{}}.")
        return None
    function = import_plugin(key, name, built_in)
    with _explain_loading(key, name):
        parameters = list(inspect.signature(function).parameters.values())[1:]
        hints = get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {
        each.name: (hints.get(each.name, Any), ... if each.default is each.empty else each.default)
        for each in parameters
        if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    }
    model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
    return partial(function, **dict(validate_arguments(model, arguments, f"{key}_args", name)))


def import_plugin(key: str, name: str, built_in: Collection[str]) -> Any:
    if ":" not in name:
        raise InputError(
            f"Unknown {key} '{name}'.{did_you_mean(name, built_in)} "
            f"Use {', '.join(built_in)} or package.module:name."
        )
    with _explain_loading(key, name):
        return pkgutil.resolve_name(name)


@contextmanager
def _explain_loading(key: str, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # importing runs the user's code, which may raise anything
        own = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
        advice = (
            f"It was raised at {own[0].filename}, line {own[0].lineno}."
            if own
            else "The module must be installed, or lie in the working directory or beside the "
            "job file."
        )
        raise InputError(f"Cannot load {key}={name}: {first_line(error)}. {advice}") from error


def validate_arguments(
    model: type[BaseModel], arguments: Mapping[str, Any], key: str, name: str
) -> BaseModel:
    try:
        return model.model_validate(arguments)
    except ValidationError as error:
        takes = f" {name} takes: {', '.join(model.model_fields) or 'no arguments'}."
        raise InputError(describe_invalid(error, f"{key}.") + takes) from None


def plugin_sources(job: Job) -> list[Path]:
    """The files or packages that workers need for the job's plugins, once those are loaded."""
    sources = []
    for name in (job.method.name, job.method.selection, job.method.fill, job.eval.head):
        # A rule or a fill is never loaded if the method is not REAP.
        if ":" in name and (module := sys.modules.get(name.split(":")[0].split(".")[0])):
            source = next(iter(getattr(module, "__path__", [])), module.__file__)
            if source and module.__name__ != "reap_ray":
                sources.append(Path(source))
    return sources


def plugin_hash(name: str) -> str | None:
    """Changes with the plugin's module, so that cached results never outlive an edit."""
    if ":" not in name:
        return None
    return content_key(inspect.getsource(pkgutil.resolve_name(name.split(":")[0])))
