"""The environment variables that Ray reads. Importing this sets none of them."""

import gc
import os
import sys

SPANS_MACHINES = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # despite the name, on Linux too
_LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
LOOPBACK = {
    SPANS_MACHINES: "0",
    "GLOO_SOCKET_IFNAME": _LOOPBACK_INTERFACE,
    "NCCL_SOCKET_IFNAME": _LOOPBACK_INTERFACE,
}
"""Only for a Ray that reap itself starts on one machine."""
_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # `ray start` reports even with usage stats off. Nothing listens on this port.
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_DATA_USAGE_DISABLED": "1",
    "RAY_DEDUP_LOGS": "0",  # it would swallow progress lines; read when Ray is imported
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner even when told to be silent
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # checkpoints are by the clock instead
    "RAY_COLOR_PREFIX": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
}


def configure_process() -> None:
    """For a process of our own that is about to use Ray. It leaves the network alone."""
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)
    # Its next step is importing torch, and full collections would take a sixth of that time.
    gc.set_threshold(*gc.get_threshold()[:2], 500)


def cluster_address() -> str | None:
    """None means an embedded Ray. Ray sets the variable for a job's driver, never for a worker."""
    address = os.environ.get("RAY_ADDRESS")
    return None if address in (None, "", "local") else address


def asks_for_embedded_ray() -> bool:
    """Even for work that is too small to need one."""
    return os.environ.get("RAY_ADDRESS") == "local"


def is_loopback(address: str) -> bool:
    return address.startswith(("127.", "localhost", "::1", "[::1]"))
