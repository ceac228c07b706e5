"""`reap list`, `reap status` and `reap clean`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from reap_ray.cli.arguments import default_job
from reap_ray.common.errors import InputError, did_you_mean
from reap_ray.common.text import byte_size, duration

if TYPE_CHECKING:
    from reap_ray.common.location import Location
    from reap_ray.runs.glance import Glance

Storage = Annotated[
    str | None, typer.Argument(metavar="[storage=DIR]", help="By default ~/reap-runs.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _locate(storage: str | None) -> "Location":
    from reap_ray.common.location import Location

    given = default_job([]).storage if storage is None else storage.removeprefix("storage=")
    return Location.of(given)


def _print_columns(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _accuracy(run: "Glance") -> str:
    return "" if run.accuracy is None else f"{run.accuracy:.2f} ({run.accuracy_of})"


def _gain(run: "Glance") -> str:
    return "" if run.gain is None else f"{run.gain:+.2f}"


def _age(run: "Glance") -> str:
    return "" if run.age_seconds is None else duration(max(0, run.age_seconds))


def list_runs(storage: Storage = None, as_json: AsJson = False) -> None:
    """List the runs in a storage, the latest first."""
    from reap_ray.runs.glance import glance_at_all

    runs = glance_at_all(_locate(storage))
    if as_json:
        print(json.dumps([run.model_dump() for run in runs], indent=1))
        return
    rows = [["Name", "Kind", "State", "Progress", "Age", "Accuracy", "Gain", "Size"]]
    for run in runs:
        state = f"{run.state}, moved aside" if run.moved_aside else run.state
        middle = [run.kind or "", state, run.progress or "", _age(run), _accuracy(run)]
        rows.append([run.name, *middle, _gain(run), byte_size(run.bytes)])
    _print_columns(rows)


def status(
    run: Annotated[str, typer.Argument(help="A run's name, or its folder.")],
    storage: Storage = None,
    as_json: AsJson = False,
) -> None:
    """Say how far a run has got, and whether its driver is alive."""
    from reap_ray.runs.folder import RunFolder
    from reap_ray.runs.glance import glance_at

    folder = RunFolder.named(run, _locate(storage))
    if not folder.was_begun:
        beside = [each.name for each in folder.location.parent.children()]
        raise InputError(
            f"{folder} is not a run.{did_you_mean(folder.location.name, beside)} "
            "`reap list` shows the runs, and storage=DIR looks elsewhere."
        )
    found = glance_at(folder)
    if as_json:
        print(json.dumps(found.model_dump(), indent=1))
        return
    resumable = found.state in ("killed", "stopped", "failed")
    lines = {
        "Run": f"{found.folder} ({found.kind or 'of unknown kind'})",
        "State": f"{found.state}; its command resumes it" if resumable else found.state,
        "Driver": "alive" if found.driver_alive else "not running",
        "Progress": found.progress,
        "ETA": found.eta_seconds is not None and f"{duration(found.eta_seconds)} for this stage",
        "Checkpoint": found.checkpoint_step and f"step {found.checkpoint_step}",
        "Updated": _age(found) and f"{_age(found)} ago",
        "Accuracy": _accuracy(found),
        "Gain": _gain(found) and f"{_gain(found)} over the starting weights",
        "Size": byte_size(found.bytes),
        "Error": found.error,
    }
    for heading, text in lines.items():
        if text:
            print(f"{heading:<11} {text}")


def clean(
    storage: Storage = None,
    caches: Annotated[bool, typer.Option("--caches", help="Delete the caches.")] = False,
    checkpoints: Annotated[
        bool, typer.Option("--checkpoints", help="Delete the checkpoints of finished runs.")
    ] = False,
    aside: Annotated[
        bool, typer.Option("--aside", help="Delete the runs that --fresh moved aside.")
    ] = False,
) -> None:
    """Show what can be freed. It deletes only what a flag names."""
    from reap_ray.runs.cleaning import Clutter, freeable, freeable_of_adapt
    from reap_ray.runs.locking import live_names

    location = _locate(storage)
    told = {Clutter.CACHES: caches, Clutter.CHECKPOINTS: checkpoints, Clutter.ASIDE: aside}
    rows = []
    has_run_no_job = storage is None and not location.exists()
    for each in [*([] if has_run_no_job else freeable(location)), *freeable_of_adapt()]:
        size = byte_size(each.bytes)
        if told[each.kind]:
            each.delete()
        action = f"Deleted {each.kind}" if told[each.kind] else f"--{each.kind} would free"
        rows.append([action, size, each.name, each.consequence])
    _print_columns(rows or [["There is nothing to free."]])
    if live := live_names(location):
        print(f"Live, so left alone with the cache: {', '.join(live)}")
