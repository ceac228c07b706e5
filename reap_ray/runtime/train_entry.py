"""What Train's controller unpickles. It imports no torch, which saves seconds at every start."""

from dataclasses import dataclass
from typing import Any

from ray.train.backend import Backend, BackendConfig

from reap_ray.runtime.variables import configure_process


class _OwnRendezvous(Backend):
    share_cuda_visible_devices = True


@dataclass
class OwnRendezvousConfig(BackendConfig):
    """The workers form their process group themselves; see `rendezvous.py`."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _OwnRendezvous


def enter(config: dict[str, Any]) -> None:
    configure_process()
    config["work"].get()()
