"""What Train's controller unpickles. It imports no torch, which saves seconds at every start."""

import logging
import os
import warnings
from dataclasses import dataclass
from typing import Any

import ray
from ray.train.backend import Backend, BackendConfig

from reap_ray.common.errors import explained
from reap_ray.runtime.variables import configure_process


class PeerLostError(Exception):
    """This worker is well, but a process that it works with has gone."""


class _OwnRendezvous(Backend):
    share_cuda_visible_devices = True


@dataclass
class OwnRendezvousConfig(BackendConfig):
    """The workers form their process group themselves; see `rendezvous.py`."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _OwnRendezvous

    def __reduce__(self) -> tuple:
        return _config_in_controller, ()


def _config_in_controller() -> OwnRendezvousConfig:
    # In describing a run to the dashboard, Train uses an option that Ray itself has deprecated.
    warnings.filterwarnings("ignore", "`ExecutionOptions.exclude_resources`")
    return OwnRendezvousConfig()


def enter(config: dict[str, Any]) -> None:
    configure_process()
    os.environ.setdefault("RAY_ANNOTATIONS_ENABLED", "1")  # puts each report on the dashboard
    # Train opens the root logger to INFO, and then logs every report there, from every worker.
    logging.getLogger().setLevel(logging.WARNING)
    with explained(passing=PeerLostError):
        ray.get(config["work"])()
