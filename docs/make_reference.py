"""Writes reference.md from the code: python docs/make_reference.py"""

import inspect
import json
import re
from collections.abc import Iterator
from itertools import groupby, takewhile
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from typer.main import get_command

import reap_ray
from reap_ray.cli import app
from reap_ray.config.limits import LIMITS
from reap_ray.config.loading import FIELDS, bundled_jobs

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """# Reference

`docs/make_reference.py` writes this page from the code."""


def commands(command: Any, name: str = "reap") -> Iterator[str]:
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")
    if hasattr(command, "commands"):
        return
    arguments = [_argument(each) for each in command.params if each.param_type_name == "argument"]
    options = [_option(each) for each in command.params if each.param_type_name == "option"]
    takes = f" It takes {', '.join(options)}." if options else ""
    yield f"- `{' '.join([name, *arguments])}`: {_first_sentence(command.help)}{takes}"


def _argument(argument: Any) -> str:
    name = argument.name.upper() + ("..." if argument.nargs == -1 else "")
    return argument.metavar or (name if argument.required else f"[{name}]")


def _option(option: Any) -> str:
    flag = "/".join(option.opts + option.secondary_opts)
    if option.is_flag:
        return f"`{flag}`"
    return f"`{flag}={option.default or option.metavar or option.name.upper()}`"


def bundled() -> Iterator[str]:
    for name, path in bundled_jobs().items():
        lines = takewhile(lambda line: line[:1] == "#", path.read_text("utf-8").splitlines())
        comment = " ".join(line.lstrip("# ") for line in lines if not line.startswith("#!"))
        yield f"- `{name}`: " + _first_sentence(re.sub(r" \(docs/\S+\)", "", comment))


def keys() -> Iterator[str]:
    for _, section in groupby(FIELDS.items(), lambda item: item[0].rpartition(".")[0]):
        for number, (key, field) in enumerate(section):
            if not number and "." in key:
                yield from ("", f"### {key.partition('.')[0]}", "")
            default = json.dumps(field.default, separators=(",", ":")).replace('"', "")
            limit = f" (≤{LIMITS[key]:,})" if key in LIMITS else ""
            choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
            others = ", ".join(f"`{choice}`" for choice in choices if choice != field.default)
            others = others and f" (or {others})"
            yield f"- `{key}={default}`{others}{limit}: {field.description}"


def python_names() -> Iterator[str]:
    for name in reap_ray.__all__:
        thing = getattr(reap_ray, name)
        call = _parameters(thing) if inspect.isfunction(thing) else ""
        described = thing.__doc__ and not thing.__doc__.startswith(f"{name}(")
        summary = " ".join(thing.__doc__.split("\n\n")[0].split()) if described else ""
        yield f"- `{name}{call}`" + (summary and f": {summary}")


def _parameters(function: Any) -> str:
    def shown(each: inspect.Parameter) -> str:
        if each.kind is each.VAR_KEYWORD:
            return f"**{each.name}"
        return each.name + ("" if each.default is each.empty else "=")

    return f"({', '.join(map(shown, inspect.signature(function).parameters.values()))})"


def _first_sentence(text: str) -> str:
    return re.split(r"(?<!Fig\.)(?<=\.) ", " ".join(text.split()), maxsplit=1)[0]


def reference() -> str:
    sections = {
        "Commands": (
            "`--help` explains each option. Exit codes are 0 for done, 2 for bad input and 1 for "
            "any other\nfailure, a stop included. Tables go to standard output and logs to "
            "standard error.",
            commands(get_command(app)),
        ),
        "Bundled jobs": ("They lie in `jobs/` and go by name: `reap run table2`.", bundled()),
        "Job keys": (
            "Every kind of job accepts every key. Each has its default, choices and limit.",
            keys(),
        ),
        "Python": (
            "`reap_ray` exports these names, and its modules are internal. Give the arguments "
            "marked `=` by name, or leave them out.",
            python_names(),
        ),
    }
    parts = [
        f"## {title}\n\n{opening}\n\n" + "\n".join(lines)
        for title, (opening, lines) in sections.items()
    ]
    return "\n\n".join([INTRODUCTION, *parts]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
