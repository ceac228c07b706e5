"""Connecting to Ray, asking what its nodes have and can see, and working on one."""

import logging
import math
import os
import socket
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import joblib
import ray
import torch
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from reap_ray.common.allocator import keep_freed_memory
from reap_ray.common.devices import local_device, require_usable_gpu, usable_gpus
from reap_ray.common.errors import InputError, ReapError, first_line
from reap_ray.common.location import Location
from reap_ray.common.precision import has_fast_bfloat16
from reap_ray.common.progress import log
from reap_ray.common.text import duration, redact
from reap_ray.runtime.resources import Bundle, Capacity, Node, slots
from reap_ray.runtime.variables import LOOPBACK, cluster_address, configure_process, is_loopback

_REMIND_SECONDS = 30
# Nodes that were asked for together come up within about this time of each other.
_STRAGGLER_SECONDS = 90


def connect(plugins: Sequence[Path] = ()) -> None:
    """To the cluster that RAY_ADDRESS names, or else to a new embedded one."""
    if ray.is_initialized():
        return
    from reap_ray.runtime import ray_internals  # it imports Train, which takes a second

    configure_process()
    modules = {"py_modules": [str(path) for path in plugins]} if plugins else None
    if (address := cluster_address()) is None:
        _start_embedded(modules)
        return
    _require_reachable(address)
    os.environ.setdefault("RAY_TRAIN_ENABLE_STATE_TRACKING", "1")  # lists runs in the dashboard
    try:
        with ray_internals.keeping_loopback_addresses() if is_loopback(address) else nullcontext():
            ray.init(address, logging_level=logging.ERROR, runtime_env=modules)
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"Cannot join the Ray cluster at {address}: {first_line(error)}") from None


def _start_embedded(modules: dict[str, list[str]] | None) -> None:
    """On loopback. Its processes inherit the variables for that, and this one drops them again."""
    from reap_ray.runtime import ray_internals

    # Nothing scrapes an embedded Ray's metrics, and gathering them takes CPU from training.
    os.environ.setdefault("RAY_enable_metrics_collection", "0")
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")  # so that its end is seen
    earlier = {name: os.environ.get(name) for name in LOOPBACK}
    os.environ.update(LOOPBACK)
    try:
        with ray_internals.keeping_loopback_addresses(), ray_internals.no_head_services():
            ray.init(
                "local",
                num_cpus=joblib.cpu_count(),
                num_gpus=usable_gpus(),
                include_dashboard=False,
                logging_level=logging.ERROR,
                runtime_env=modules,
            )
    finally:
        for name, value in earlier.items():
            del os.environ[name]
            os.environ.update({} if value is None else {name: value})


def _require_reachable(address: str) -> None:
    """Ray itself retries a wrong address for minutes."""
    if "://" in address:
        raise InputError(
            f"RAY_ADDRESS={redact(address)} is a remote entry point. Use `reap submit`, or on a "
            "node of the cluster set RAY_ADDRESS=auto."
        )
    host, _, port = address.rpartition(":")
    if port.isdigit():
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        except OSError as error:
            raise InputError(
                f"No Ray cluster answers at RAY_ADDRESS={address} ({error}). Start it, or unset "
                "RAY_ADDRESS to run on this machine."
            ) from None


def _live_nodes() -> list[dict]:
    return [node for node in ray.nodes() if node["Alive"]]


def is_one_machine() -> bool:
    return all(is_loopback(node["NodeManagerAddress"]) for node in _live_nodes())


def capacity(device: str = "cpu") -> Capacity:
    """Of the connected cluster, or else of the embedded one that would start for `device`."""
    if not ray.is_initialized():
        gpus = usable_gpus() if local_device(device).type == "cuda" else 0
        return Capacity([Node(joblib.cpu_count(), gpus)])
    nodes = _live_nodes()
    # Ray does not say whether it autoscales, but launchers that can name their nodes' groups.
    is_managed = any(node["Labels"].get("ray.io/node-group") for node in nodes)
    return Capacity([Node.of(node["Resources"]) for node in nodes], is_managed)


def wait_for(bundles: list[Bundle], minutes: float, hoped_for: int = 0) -> None:
    """Until the nodes could hold `bundles`, and then up to `hoped_for` of them while more come.

    Asking for them is what makes an autoscaler act.
    """
    if capacity().holds(bundles):
        return
    # Each extra one stands alone, since an autoscaler ignores a group that it cannot place whole.
    extras = [bundles[:1]] * (hoped_for - len(bundles))
    demands = [placement_group(each) for each in (bundles, *extras)]
    try:
        _wait_for_all(bundles, minutes)
        _wait_for_stragglers(bundles[0], hoped_for)
    finally:
        for demand in demands:
            remove_placement_group(demand)


def _wait_for_all(bundles: list[Bundle], minutes: float) -> None:
    wanted = f"{len(bundles)} worker(s) of {bundles[0]}"
    started, reminded = time.monotonic(), -math.inf
    while not capacity().holds(bundles):
        waited = time.monotonic() - started
        if waited > 60 * minutes:
            raise ReapError(
                f"The cluster did not provide {wanted} within {minutes:g} minutes. Bring back "
                "any node that was lost, check the autoscaler and its quota, raise "
                "scaling.wait_minutes or lower scaling.workers. Then run the job again to resume."
            )
        if waited - reminded >= _REMIND_SECONDS:
            log.info(f"Waiting for {wanted}; {duration(60 * minutes - waited)} left")
            reminded = waited
        time.sleep(1)


def _wait_for_stragglers(bundle: Bundle, hoped_for: int) -> None:
    most, grew = 0, time.monotonic()
    while (count := slots(capacity().nodes, bundle)) < hoped_for:
        if count > most:
            most, grew = count, time.monotonic()
            log.info(f"{count} of the {hoped_for} GPUs that were asked for have come")
        if time.monotonic() - grew > _STRAGGLER_SECONDS:
            return
        time.sleep(1)


def release_orphaned_resources() -> None:
    """Ray keeps a dead actor's placement groups until the job ends, which would starve retries."""
    from reap_ray.runtime import ray_internals

    for group in ray_internals.orphaned_placement_groups():
        remove_placement_group(group)


def prepare_worker(device: str, threads: int = 1) -> None:
    """With one thread, an actor's results do not depend on how many others share its node."""
    torch.set_num_threads(threads)
    if device == "cuda":
        require_usable_gpu()
    else:
        keep_freed_memory()


def _elsewhere(nodes: list[dict]) -> list[dict]:
    here = ray.get_runtime_context().get_node_id()
    return [node for node in nodes if node["NodeID"] != here]


def _ask_each(nodes: list[dict], task: Any, argument: object) -> list[Any]:
    places = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in nodes)
    return ray.get([task.options(scheduling_strategy=place).remote(argument) for place in places])


def all_have_fast_bfloat16(device: str) -> bool:
    """Of the nodes that can take work on `device`, since the slowest sets the pace of a step."""
    if not ray.is_initialized():
        return has_fast_bfloat16(device)
    unit = "GPU" if device == "cuda" else "CPU"
    nodes = [node for node in _live_nodes() if node["Resources"].get(unit)]
    others = _elsewhere(nodes)
    if others != nodes and not has_fast_bfloat16(device):
        return False
    return all(_ask_each(others, _is_fast_there, device))


@ray.remote(num_cpus=0, max_calls=1)
def _is_fast_there(device: str) -> bool:
    return has_fast_bfloat16(device)


def require_shared(folders: Mapping[str, Location], files: Mapping[str, Location]) -> None:
    """Refuse `folders` that another node does not share, and `files` that it cannot see."""
    others = _elsewhere(_live_nodes())
    if not others:
        return
    markers = {what: folder / f".probe-{uuid.uuid4().hex}" for what, folder in folders.items()}
    try:
        for marker in markers.values():
            marker.write_bytes(b"")
        answers = _ask_each(others, _unseen, {**markers, **files})
        for node, unseen in zip(others, answers, strict=True):
            if unseen:
                raise InputError(
                    f"The node {node['NodeManagerAddress']} cannot reach {unseen[0]}. Use a path "
                    "that every node mounts or an object store, and an MLflow server."
                )
    finally:
        for marker in markers.values():
            with suppress(OSError):
                marker.delete()


@ray.remote(num_cpus=0)
def _unseen(locations: dict[str, Location]) -> list[str]:
    def is_seen(location: Location) -> bool:
        for _ in range(3):  # a network file system shows new files after a moment
            with suppress(OSError):
                if location.exists():
                    return True
            time.sleep(1)
        return False

    return [what for what, location in locations.items() if not is_seen(location)]
