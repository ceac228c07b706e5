"""What Train's controller unpickles. It imports no torch, which saves seconds at every start."""

from dataclasses import dataclass
from typing import Any

from ray.train.backend import Backend, BackendConfig


class _NoRendezvous(Backend):
    share_cuda_visible_devices = True


@dataclass
class OneMachineConfig(BackendConfig):
    """torch's TCP store listens on every interface, so on one machine workers meet in a file."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoRendezvous


def enter(config: dict[str, Any]) -> None:
    config["assignment"].get().work(config["rendezvous"])
