"""What each of Ray Train's workers does: join the others, train, and report."""

import logging
import math
import os
import re
import time

import psutil
import ray.train
import torch
from ray.train.collective import broadcast_from_rank_zero
from torch import distributed

from reap_ray.common.errors import ReapError, first_line
from reap_ray.common.progress import log_to_stderr
from reap_ray.jobs.assignment import Assignment
from reap_ray.runtime import cluster
from reap_ray.runtime.resources import Plan
from reap_ray.runtime.train.entry import PeerLostError
from reap_ray.training.group import Group

_REPORT_SECONDS = 10
# torch raises a plain RuntimeError when a Gloo peer or a decoding process has gone.
_LOST_PROCESS = re.compile(r"gloo/transport|DataLoader worker \(pid|Pin memory thread exited")


def work(assignment: Assignment, plan: Plan, rendezvous_file: str | None) -> None:
    is_first = ray.train.get_context().get_world_rank() == 0
    log_to_stderr(logging.INFO if is_first else logging.ERROR)
    cluster.prepare_worker(plan.device, int(plan.worker["CPU"]) if plan.device == "cpu" else 1)
    device = _own_gpu() if plan.device == "cuda" else torch.device("cpu")
    _join_group(plan.device, rendezvous_file)
    group = Group.current(device)
    try:
        assignment.work(group, plan.decode_processes, _Reporter(group))
    except RuntimeError as error:
        if isinstance(error, distributed.DistError) or _LOST_PROCESS.search(str(error)):
            raise PeerLostError(first_line(error)) from None
        raise


def _own_gpu() -> torch.device:
    from ray.train.torch import get_device

    torch.cuda.set_device(device := get_device())
    return device


def _join_group(device: str, file: str | None) -> None:
    """On one machine the workers meet in `file`, since a TCP store listens on every interface."""
    context, address = ray.train.get_context(), ray.util.get_node_ip_address()
    rank, size = context.get_world_rank(), context.get_world_size()
    if size == 1:
        return
    # Gloo would go by the host's name, which Debian and Ubuntu resolve to a loopback address.
    if interface := _interface_of(address):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    try:
        store = distributed.FileStore(file, size) if file else _tcp_store(address, rank, size)
        backend = "nccl" if device == "cuda" else "gloo"
        distributed.init_process_group(backend, store=store, rank=rank, world_size=size)
    except RuntimeError as error:
        raise ReapError(
            f"The training worker on {address} cannot reach the others: {first_line(error)}\n"
            "Let the nodes reach each other on every TCP port. If GLOO_SOCKET_IFNAME or "
            "NCCL_SOCKET_IFNAME is set on a node, it must name the network that joins them."
        ) from None


def _interface_of(address: str) -> str | None:
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, own in interfaces if any(a.address == address for a in own)), None)


def _tcp_store(address: str, rank: int, size: int) -> distributed.Store:
    if rank == 0:
        store = distributed.TCPStore(address, 0, size, is_master=True, wait_for_workers=False)
        broadcast_from_rank_zero((address, store.port))
        return store
    host, port = broadcast_from_rank_zero(None)
    return distributed.TCPStore(host, port, size)


class _Reporter:
    """Train holds a worker that reports often, and needs every worker to report together."""

    def __init__(self, group: Group) -> None:
        self._group, self._reported = group, -math.inf

    def __call__(self, point: dict[str, float]) -> None:
        if self._group.max(int(time.monotonic() - self._reported > _REPORT_SECONDS)):
            ray.train.report(point)
            self._reported = time.monotonic()
