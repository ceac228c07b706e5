"""The training curves: one point per few steps, kept in the state and in metrics.json."""

import math
import re
import statistics
import time

from reap_ray.common.errors import InputError
from reap_ray.runs.folder import RunFolder
from reap_ray.training.state import TrainState

_PUBLISH_SECONDS = 5
_OWN_NAMES = ("loss", "epoch", "images_per_second", "data_wait_share")


class Curves:
    def __init__(self, state: TrainState, run: RunFolder | None) -> None:
        """Only the worker that is given `run` writes the file."""
        self._state, self._run = state, run
        self._published = -math.inf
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
        if self._run and (now or time.monotonic() - self._published > _PUBLISH_SECONDS):
            self._run.write("metrics", {"history": self._state.history})
            self._published = time.monotonic()


def describe(point: dict[str, float]) -> str:
    return f"loss {point['train/loss']:.3f}, {point['train/images_per_second']:.1f} images/s"


def recent_loss(history: list[dict[str, float]]) -> float:
    return statistics.fmean(point["train/loss"] for point in history[-3:])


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
