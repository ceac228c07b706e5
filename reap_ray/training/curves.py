"""The training curves: one point per few steps, handed on to the run's history."""

import math
import re
import statistics
import time

from reap_ray.common.errors import InputError
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.history import HistoryWriter
from reap_ray.training.state import TrainState

_PUBLISH_SECONDS = 5
_RECENT_POINTS = 3
_OWN_NAMES = ("loss", "epoch", "images_per_second", "data_wait_share")


class Curves:
    def __init__(self, state: TrainState, run: RunFolder | None) -> None:
        """Only the worker that is given `run` writes them."""
        self._state, self._writer = state, run and HistoryWriter(run)
        self._published, self._published_step = -math.inf, state.step
        self.restart_clock()

    def restart_clock(self) -> None:
        self._since, self.images, self.waited_seconds = time.monotonic(), 0, 0.0

    def add_point(self, epoch: float) -> dict[str, float]:
        state = self._state
        measured = state.take_means() | state.model.readings()
        seconds = time.monotonic() - self._since
        point = {
            "step": state.step,
            "time": time.time(),
            "train/epoch": epoch,
            # JSON has no NaN, and only the loss must be finite.
            **{f"train/{name}": float(x) for name, x in measured.items() if math.isfinite(x)},
            "train/images_per_second": self.images / seconds,
            "train/data_wait_share": self.waited_seconds / seconds,
        }
        state.history.append(point)
        self.restart_clock()
        return point

    def publish(self, now: bool = False) -> None:
        if not now and time.monotonic() - self._published < _PUBLISH_SECONDS:
            return
        history = self._state.history
        if self._writer:
            self._writer.append(point for point in history if point["step"] > self._published_step)
        del history[:-_RECENT_POINTS]
        self._published, self._published_step = time.monotonic(), self._state.step


def describe(point: dict[str, float]) -> str:
    return f"loss {point['train/loss']:.3f}, {point['train/images_per_second']:.1f} images/s"


def recent_loss(history: list[dict[str, float]]) -> float:
    return statistics.fmean(point["train/loss"] for point in history[-_RECENT_POINTS:])


def check_metric_names(names: list[str], earlier: list[str], method: str) -> None:
    """Both lists start with the loss. Workers add up their metrics by position."""
    if earlier:
        raise InputError(
            f"{method} returned the metrics {earlier[1:]} and then {names[1:]}. "
            "Return the same names, in the same order, at every step."
        )
    for name in names[1:]:
        if name in _OWN_NAMES or not re.fullmatch(r"[\w-]{1,100}", str(name)):
            raise InputError(
                f"{method} has a metric named {name!r}. Use letters, digits, _ and -, and none "
                f"of {', '.join(_OWN_NAMES)}."
            )
