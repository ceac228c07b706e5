"""Ray Train's workers joining one torch process group."""

import os

import psutil
import ray.train
from ray.train.collective import broadcast_from_rank_zero
from torch import distributed

from reap_ray.common.errors import ReapError, first_line


def join_group(device: str, file: str | None) -> None:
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
