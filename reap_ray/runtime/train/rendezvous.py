"""How Train's workers form their process group."""

import os
from datetime import timedelta

import psutil
import torch
from ray.train.collective import broadcast_from_rank_zero
from torch import distributed

from reap_ray.common.errors import ReapError, first_line

# As in Ray's own trainer. NCCL's default is 10 minutes, which a slow checkpoint can take.
_TIMEOUT = timedelta(minutes=30)


def join_group(device: torch.device, rank: int, size: int, address: str, file: str | None) -> None:
    """On one machine the workers meet in `file`, since a TCP store listens on every interface."""
    # Gloo would go by the host's name, which Debian and Ubuntu resolve to a loopback address.
    if interface := _interface_of(address):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    on_gpu = device.type == "cuda"
    try:
        distributed.init_process_group(
            "nccl" if on_gpu else "gloo",
            store=distributed.FileStore(file, size) if file else _tcp_store(address, rank, size),
            rank=rank,
            world_size=size,
            timeout=_TIMEOUT,
            device_id=device if on_gpu else None,
        )
        # NCCL opens some links only at their first use, where a fault would pass for a lost peer.
        distributed.barrier()
    except RuntimeError as error:
        raise ReapError(
            f"The training worker on {address} cannot reach the others: {cause_of(error)}\n"
            "Let the nodes reach each other on every TCP port. If GLOO_SOCKET_IFNAME or "
            "NCCL_SOCKET_IFNAME is set on a node, it must name the network that joins them."
            + (" NCCL also needs room in /dev/shm, and NCCL_DEBUG=INFO says more." * on_gpu)
        ) from None


def cause_of(error: Exception) -> str:
    """On one line. NCCL's first names only the kind of fault, and its last the fault itself."""
    last = " ".join(str(error).partition("Last error:")[2].split())
    return f"{first_line(error)} Last error: {last}" if last else first_line(error)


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
