"""Keeps a Ray on this machine from listening on, or calling, anything but loopback."""

import os
import site
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
_SPANS_MACHINES = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # despite the name, on Linux too
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # `ray start` reports even with usage stats off. Nothing listens on this port.
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_DEDUP_LOGS": "0",  # it would swallow progress lines
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner even when told to be silent
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # checkpoints are by the clock instead
    "RAY_COLOR_PREFIX": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
}
LOOPBACK = {
    _SPANS_MACHINES: "0",
    "GLOO_SOCKET_IFNAME": _INTERFACE,
    "NCCL_SOCKET_IFNAME": _INTERFACE,
}


def cluster_address() -> str | None:
    """None means an embedded Ray. Ray sets the variable for a submitted job."""
    address = os.environ.get("RAY_ADDRESS")
    return None if address in (None, "", "local") else address


def is_loopback(address: str) -> bool:
    return address.startswith(("127.", "localhost", "::1", "[::1]"))


def configure_ray() -> None:
    address = cluster_address()
    spans_machines = os.environ.get(_SPANS_MACHINES) == "1" or not is_loopback(address or "::1")
    for name, value in (QUIET | ({} if spans_machines else LOOPBACK)).items():
        os.environ.setdefault(name, value)


@contextmanager
def no_metadata_probe() -> Iterator[None]:
    """For starting a head.

    Its dashboard process asks the cloud metadata addresses who hosts it, whatever the settings,
    unless `~/ray_bootstrap_config.yaml` exists. So that one process gets a home that has it.
    """
    from ray._private import services

    start_dashboard = services.start_api_server
    token = Path(os.environ.get("RAY_AUTH_TOKEN_PATH", Path.home() / ".ray" / "auth_token"))
    home = Path.home() / ".cache" / "reap" / "dashboard-home"
    home.mkdir(parents=True, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")

    def start_in_scratch_home(*args: Any, **kwargs: Any) -> Any:
        # Packages installed with `pip install --user` are found through the real home.
        environment = {"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}
        if token.exists():
            environment["RAY_AUTH_TOKEN_PATH"] = str(token)
        with patch.dict(os.environ, environment):
            return start_dashboard(*args, **kwargs)

    with patch.object(services, "start_api_server", start_in_scratch_home):
        yield
