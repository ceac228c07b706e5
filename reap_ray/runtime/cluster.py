"""Connecting to Ray, and asking what its nodes have and can see."""

import logging
import math
import os
import socket
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import ray
from ray.core.generated.gcs_pb2 import PlacementGroupTableData  # type: ignore[attr-defined]
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from reap_ray.common.errors import InputError, ReapError, first_line
from reap_ray.common.location import Location
from reap_ray.common.progress import log
from reap_ray.common.text import duration, redact
from reap_ray.runtime.loopback import cluster_address, is_loopback, no_metadata_probe
from reap_ray.runtime.resources import Capacity, Node

_REMIND_SECONDS = 30


def connect(plugins: Sequence[Path] = ()) -> None:
    """To the cluster that RAY_ADDRESS names, or else to a new embedded one."""
    if ray.is_initialized():
        return
    address = cluster_address()
    modules = {"py_modules": [str(path) for path in plugins]} if plugins else None
    if address is None:
        # Nothing scrapes an embedded Ray's metrics, and gathering them takes CPU from training.
        os.environ.setdefault("RAY_enable_metrics_collection", "0")
        with no_metadata_probe():
            ray.init(
                "local", include_dashboard=False, logging_level=logging.ERROR, runtime_env=modules
            )
        return
    _require_reachable(address)
    try:
        ray.init(address, logging_level=logging.ERROR, runtime_env=modules)
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"Cannot join the Ray cluster at {address}: {first_line(error)}") from None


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


@contextmanager
def disconnecting() -> Iterator[None]:
    was_connected = ray.is_initialized()
    try:
        yield
    finally:
        if not was_connected:
            ray.shutdown()


def _live_nodes() -> list[dict]:
    return [node for node in ray.nodes() if node["Alive"]]


def is_one_machine() -> bool:
    return all(is_loopback(node["NodeManagerAddress"]) for node in _live_nodes())


def capacity() -> Capacity:
    """Of the connected cluster, or else of the embedded one that would start."""
    if not ray.is_initialized():
        import torch
        from ray._private.utils import get_num_cpus

        return Capacity([Node(int(get_num_cpus()), torch.cuda.device_count())])
    nodes = [Node.of(node["Resources"]) for node in _live_nodes()]
    # Ray does not say whether it autoscales, but launchers that can name their nodes' types.
    gcs = ray._private.worker.global_worker.gcs_client  # type: ignore[attr-defined]
    described = gcs.get_all_node_info().values()
    return Capacity(nodes, is_managed=any(node.node_type_name for node in described))


def wait_for(bundles: list[dict[str, float]], minutes: float) -> None:
    """Until the nodes could hold `bundles`. Asking for them is what makes an autoscaler act."""
    if capacity().holds(bundles):
        return
    wanted = f"{len(bundles)} worker(s) of {bundles[0]}"
    demand, started, reminded = placement_group(bundles), time.monotonic(), -math.inf
    try:
        while not capacity().holds(bundles):
            waited = time.monotonic() - started
            if waited > 60 * minutes:
                raise ReapError(
                    f"The cluster did not provide {wanted} within {minutes:g} minutes. Check its "
                    "autoscaler and quota, raise scaling.wait_minutes or lower scaling.workers."
                )
            if waited - reminded >= _REMIND_SECONDS:
                log.info(f"Waiting for {wanted}; {duration(60 * minutes - waited)} left")
                reminded = waited
            time.sleep(1)
    finally:
        remove_placement_group(demand)


def release_orphaned_resources() -> None:
    """Ray keeps a dead actor's placement groups until the job ends, which would starve retries."""
    job_id = bytes.fromhex(ray.get_runtime_context().get_job_id())
    accessor = ray._private.state.state._connect_and_get_accessor()
    for group in map(PlacementGroupTableData.FromString, accessor.get_placement_group_table()):
        has_creator = not ray.ActorID(group.creator_actor_id).is_nil()
        is_orphan = group.creator_job_id == job_id and has_creator and group.creator_actor_dead
        if is_orphan and group.state != group.REMOVED:
            remove_placement_group(PlacementGroup(ray.PlacementGroupID(group.placement_group_id)))


def require_shared(folders: Mapping[str, Location], files: Mapping[str, Location]) -> None:
    """Refuse `folders` that another node does not share, and `files` that it cannot see."""
    here = ray.get_runtime_context().get_node_id()
    others = [node for node in _live_nodes() if node["NodeID"] != here]
    if not others:
        return
    markers = {what: folder / f".probe-{uuid.uuid4().hex}" for what, folder in folders.items()}
    try:
        for marker in markers.values():
            marker.write_bytes(b"")
        probes = [
            _unseen.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
            ).remote({**markers, **files})
            for node in others
        ]
        for node, unseen in zip(others, ray.get(probes), strict=True):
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
