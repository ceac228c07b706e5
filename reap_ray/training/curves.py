"""The training curves: one point per few steps, kept in the state and in metrics.json."""

import math
import time

from reap_ray.common.progress import log
from reap_ray.runs.folder import RunFolder
from reap_ray.training.state import TrainState

_PUBLISH_SECONDS = 5
_NEAR_CHANCE = 0.97


class Curves:
    def __init__(self, state: TrainState, run: RunFolder | None, batch_size: int) -> None:
        """Only the worker that is given `run` writes the file."""
        self._state, self._run, self._batch_size = state, run, batch_size
        self._published = -math.inf
        self.restart_clock()

    def restart_clock(self) -> None:
        self._since, self._since_step = time.monotonic(), self._state.step
        self.waited_seconds = 0.0

    def add_point(self, epoch: float) -> dict[str, float]:
        state = self._state
        loss, accuracy, replaced, steps = state.window.tolist()
        state.window.zero_()
        seconds = time.monotonic() - self._since
        point = {
            "step": state.step,
            "time": time.time(),
            "train/epoch": epoch,
            "train/loss": loss / steps,
            "train/accuracy": 100 * accuracy / steps,
            "train/replaced_share": replaced / steps,
            "train/tau": abs(state.model.perturbed.tau.item()),
            "train/images_per_second": (state.step - self._since_step) * self._batch_size / seconds,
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


def warn_if_at_chance(history: list[dict[str, float]], classes: int) -> None:
    recent = [point["train/loss"] for point in history[-3:]]
    loss, chance = sum(recent) / len(recent), math.log(classes)
    if loss > _NEAR_CHANCE * chance:
        log.warning(
            f"The training loss, {loss:.2f}, is still at chance ({chance:.2f}). If it stays there, "
            "the perturbation leaves nothing to learn from: try method.registers=0 with "
            "method.fill=drop, a lower method.replace_ratio, or more epochs."
        )
