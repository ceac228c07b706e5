"""Sealing a finished run, and finding which of a run's files cannot be trusted."""

import re
from collections.abc import Callable
from functools import partial

from reap_ray.common.errors import DamagedFileError
from reap_ray.common.seal import broken_files, write_seal
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.status import State

# Not checkpoints or trials, which have checksums of their own, nor files that the user adds.
_SEALED = re.compile(
    r"(job|best)\.yaml|(run|status|results|metrics|analysis|proposals)\.json|unreadable\.csv|"
    r"(weights|averaged)\.safetensors|(curves|episodes|figures|predictions|report)/.*"
)


def finish(run: RunFolder, state: State = "finished") -> None:
    run.set_state(state)
    names = run.location.file_sizes()
    write_seal(run.location, filter(_SEALED.fullmatch, names))


def damaged_files(run: RunFolder) -> list[str]:
    """By their checksums. A run that is unfinished, or older than those, must at least parse."""
    if (broken := broken_files(run.location)) is not None:
        return broken
    readers: dict[str, Callable[[], object]] = {
        "job.yaml": run.read_job,
        "run.json": lambda: run.description,
        "status.json": lambda: run.status,
    }
    damaged = _failing(run, readers)
    if run.has_results or ("status.json" not in damaged and run.state in ("finished", "pruned")):
        if _failing(run, {"results.json": lambda: run.results}):
            return [*damaged, "results.json"]
        files = (row.episodes_file for rows in run.results.sections().values() for row in rows)
        own = [name for name in files if not name.startswith("trials/")]
        damaged += _failing(run, {name: partial((run / name).read_table) for name in own})
    return damaged


def _failing(run: RunFolder, readers: dict[str, Callable[[], object]]) -> list[str]:
    def fails(name: str) -> bool:
        try:
            return not (run / name).exists() or readers[name]() is None
        except DamagedFileError:
            return True

    return list(filter(fails, readers))
