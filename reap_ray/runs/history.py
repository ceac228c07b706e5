"""A run's training curves.

Training adds short pieces under `curves/`, since an object store cannot append to a file. When it
stops, `metrics.json` gets them all, and either copy can rebuild the other.
"""

import math
from collections.abc import Iterable

from reap_ray.common.errors import DamagedFileError
from reap_ray.common.progress import log
from reap_ray.runs.folder import RunFolder

CurvePoint = dict[str, float]
_POINTS_PER_PIECE = 200


def _pieces(run: RunFolder) -> dict[int, str]:
    """Their names, by their first step."""
    stems = (file.name.removesuffix(".json") for file in (run / "curves").children())
    return {int(stem): f"curves/{stem}" for stem in stems if stem.isdecimal()}


def _points(run: RunFolder, name: str) -> list[CurvePoint]:
    try:
        return list(run.read(name).get("history", []))
    except DamagedFileError as error:
        log.warning(
            f"{error.file} is damaged, so the training curves may have a gap. Check the disk."
        )
        return []


def read_history(run: RunFolder, after_step: float = 0) -> list[CurvePoint]:
    pieces = _pieces(run)
    first = max((step for step in pieces if step <= after_step), default=0)
    names = [name for step, name in pieces.items() if step >= first] or ["metrics"]
    by_step = {point["step"]: point for name in names for point in _points(run, name)}
    return [point for step, point in by_step.items() if step > after_step]


def rewrite_history(
    run: RunFolder, until_step: float = math.inf, known: Iterable[CurvePoint] = ()
) -> None:
    """Both copies, from all that either holds up to that step."""
    pieces = _pieces(run).values()
    found = [point for name in ("metrics", *pieces) for point in _points(run, name)]
    by_step = {point["step"]: point for point in (*found, *known) if point["step"] <= until_step}
    if not by_step and not found:
        return
    whole, first = {"history": [by_step[step] for step in sorted(by_step)]}, f"curves/{0:09d}"
    run.write(first, whole)
    run.write("metrics", whole)
    for name in set(pieces) - {first}:
        (run / f"{name}.json").delete()


class HistoryWriter:
    """Each write costs the same, however long the run has been."""

    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._open: list[CurvePoint] = []

    def append(self, points: Iterable[CurvePoint]) -> None:
        self._open += points
        if self._open:
            self._run.write(f"curves/{self._open[0]['step']:09.0f}", {"history": self._open})
        if len(self._open) >= _POINTS_PER_PIECE:
            self._open = []
