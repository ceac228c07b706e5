"""What Train's controller unpickles. It imports no torch, which saves seconds at every start."""

import logging
from dataclasses import dataclass
from typing import Any

from ray.train.backend import Backend, BackendConfig
from ray.train.v2._internal.execution.callback import ControllerCallback


class _NoRendezvous(Backend):
    share_cuda_visible_devices = True


@dataclass
class OneMachineConfig(BackendConfig):
    """torch's TCP store listens on every interface, so on one machine workers meet in a file."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoRendezvous


def _only_warnings() -> None:
    """The driver reports failures in one line. Train would add the traceback three times."""
    for handler in logging.getLogger("ray.train").handlers:
        handler.addFilter(lambda record: record.levelno == logging.WARNING)


class QuietController(ControllerCallback):
    def after_controller_start(self, train_run_context: object) -> None:
        _only_warnings()


def enter(config: dict[str, Any]) -> None:
    _only_warnings()
    config["assignment"].get().work(config["rendezvous"])
