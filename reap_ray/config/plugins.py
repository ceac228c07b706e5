"""A researcher's own selection rule, fill or head, named as `package.module:name`."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import ConfigDict, ValidationError, create_model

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
    if ":" not in name:
        raise InputError(
            f"Unknown {key} '{name}'.{did_you_mean(name, built_in)} "
            f"Use {', '.join(built_in)} or package.module:name."
        )
    try:
        function = pkgutil.resolve_name(name)
        parameters = list(inspect.signature(function).parameters.values())[1:]
        hints = get_type_hints(function, include_extras=True)
    except Exception as error:  # importing runs the user's code, which may raise anything
        raise InputError(
            f"Cannot load {key}={name}: {first_line(error)}. The module must be installed, "
            "or lie in the working directory or beside the job file."
        ) from None
    fields: dict[str, Any] = {
        each.name: (hints.get(each.name, Any), ... if each.default is each.empty else each.default)
        for each in parameters
        if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    }
    model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
    try:
        return partial(function, **dict(model.model_validate(arguments)))
    except ValidationError as error:
        takes = f" {name} takes: {', '.join(fields) or 'no arguments'}."
        raise InputError(describe_invalid(error, f"{key}_args.") + takes) from None


def plugin_sources(job: Job) -> list[Path]:
    """The files or packages that workers need for the job's plugins, once those are loaded."""
    sources = []
    for name in (job.method.selection, job.method.fill, job.eval.head):
        if ":" in name:
            module = sys.modules[name.split(":")[0].split(".")[0]]
            source = next(iter(getattr(module, "__path__", [])), module.__file__)
            if source and module.__name__ != "reap_ray":
                sources.append(Path(source))
    return sources


def plugin_hash(name: str) -> str | None:
    """Changes with the plugin's module, so that cached results never outlive an edit."""
    if ":" not in name:
        return None
    return content_key(inspect.getsource(pkgutil.resolve_name(name.split(":")[0])))
