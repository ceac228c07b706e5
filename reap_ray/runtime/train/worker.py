"""What each of Ray Train's workers does: join the others, train, and report."""

import logging
import math
import re
import time

import ray.train
import torch
from torch import distributed

from reap_ray.common.progress import log_to_stderr
from reap_ray.jobs.assignment import Assignment
from reap_ray.runtime import cluster
from reap_ray.runtime.resources import Plan
from reap_ray.runtime.train.entry import PeerLostError
from reap_ray.runtime.train.rendezvous import cause_of, join_group
from reap_ray.training.group import Group

_REPORT_SECONDS = 10
# torch raises a plain RuntimeError when a Gloo peer or a decoding process has gone.
_LOST_PROCESS = re.compile(r"gloo/transport|DataLoader worker \(pid|Pin memory thread exited")


def work(assignment: Assignment, plan: Plan, rendezvous_file: str | None) -> None:
    context = ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    log_to_stderr(logging.INFO if rank == 0 else logging.ERROR)
    cluster.prepare_worker(plan.device, plan.worker_threads)
    device = _own_gpu() if plan.device == "cuda" else torch.device("cpu")
    if size > 1:
        join_group(device, rank, size, ray.util.get_node_ip_address(), rendezvous_file)
    group = Group.current(device)
    try:
        assignment.work(group, plan.decode_processes, _Reporter(group))
    except RuntimeError as error:
        if isinstance(error, distributed.DistError) or _LOST_PROCESS.search(str(error)):
            raise PeerLostError(cause_of(error)) from None
        raise


def _own_gpu() -> torch.device:
    from ray.train.torch import get_device

    torch.cuda.set_device(device := get_device())
    return device


class _Reporter:
    """Train holds a worker that reports often, and needs every worker to report together."""

    def __init__(self, group: Group) -> None:
        self._group, self._reported = group, -math.inf

    def __call__(self, point: dict[str, float]) -> None:
        if self._group.max(int(time.monotonic() - self._reported > _REPORT_SECONDS)):
            ray.train.report(point)
            self._reported = time.monotonic()
