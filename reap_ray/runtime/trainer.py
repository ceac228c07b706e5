"""The source loop on Ray Train."""

import logging
import math
import re
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import ray.train
import torch

from reap_ray.common.allocator import keep_freed_memory
from reap_ray.common.devices import require_usable_gpu
from reap_ray.common.errors import ReapError, first_line
from reap_ray.common.progress import log, log_to_stderr
from reap_ray.common.text import slug
from reap_ray.jobs.assignment import Assignment
from reap_ray.runtime import cluster
from reap_ray.runtime.ray_internals import Trainer
from reap_ray.runtime.rendezvous import join_group
from reap_ray.runtime.resources import Plan
from reap_ray.runtime.sharing import Shared, scratch_storage
from reap_ray.runtime.train_entry import OwnRendezvousConfig, PeerLostError, enter
from reap_ray.training.group import Group

_REPORT_SECONDS = 10
# torch raises a plain RuntimeError when a Gloo peer or a decoding process has gone.
_LOST_PROCESS = re.compile(r"gloo/transport|DataLoader worker \(pid|Pin memory thread exited")


def train_on_cluster(assignment: Assignment, replan: Callable[[], Plan]) -> None:
    """Restarts here, not in Train, which would also retry exceptions that must repeat."""
    job = assignment.job
    for restarts_left in range(job.scaling.max_restarts, -1, -1):
        if assignment.is_done:
            return
        plan = replan()
        cluster.wait_for(plan.worker_bundles, job.scaling.wait_minutes)
        log.info(f"Starting {plan.workers} training worker(s) for {job.name}")
        try:
            _fit(assignment, plan)
            return
        except (ray.train.TrainingFailedError, ray.exceptions.RayActorError) as error:
            loss = _loss_behind(error)
            cluster.release_orphaned_resources()
            if not restarts_left:
                raise ReapError(
                    f"Training lost a process {job.scaling.max_restarts + 1} time(s), last with: "
                    f"{loss}\nSee whether nodes are being taken away. If the system is killing "
                    "workers for memory, lower train.micro_batch_size. Run the job again to resume."
                ) from None
            log.info(f"Lost a training worker ({loss}). Restarting from the last checkpoint.")


def _loss_behind(error: Exception) -> str:
    """What was lost. If nothing was, this raises what went wrong instead."""
    if isinstance(error, ray.train.ControllerError):
        if not _is_death(error.controller_failure):
            raise ReapError(f"Ray Train could not start: {error.controller_failure}") from None
        return first_line(error.controller_failure)
    # A worker explains each exception of its own, so any other failure is Train missing a worker.
    failures = getattr(error, "worker_failures", {}).values()
    deaths = [each for each in failures if not isinstance(each, ReapError | PeerLostError)]
    faults = [each for each in failures if isinstance(each, ReapError)]
    if faults and not deaths:
        raise faults[0] from None
    return first_line(next(iter([*deaths, *failures, error])))


def _is_death(error: BaseException | None) -> bool:
    deaths = (ray.exceptions.RayActorError, ray.exceptions.NodeDiedError)
    # Train passes some failures of starting workers on as text alone.
    return isinstance(error, deaths) or bool(re.search(r"actor died|node (has )?died", str(error)))


def _fit(assignment: Assignment, plan: Plan) -> None:
    with scratch_storage() as scratch, ThreadPoolExecutor(1) as off_main_thread:
        file = str(Path(scratch, "rendezvous")) if cluster.is_one_machine() else None
        trainer = Trainer(
            enter,
            train_loop_config={"work": Shared(partial(_work, assignment, plan, file))},
            backend_config=OwnRendezvousConfig(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=plan.workers,
                use_gpu=plan.device == "cuda",
                resources_per_worker=plan.worker,
            ),
            run_config=ray.train.RunConfig(  # type: ignore[call-arg]
                name=f"{slug(assignment.job.name)}-{uuid.uuid4().hex[:8]}",
                storage_path=scratch,
                # The driver reports a failure once. Train would log its traceback three times.
                logging_config=ray.train.LoggingConfig(log_level="CRITICAL"),
            ),
        )
        # On the main thread, Train's SIGINT handler would keep its controller process alive.
        off_main_thread.submit(trainer.fit).result()


def _work(assignment: Assignment, plan: Plan, rendezvous_file: str | None) -> None:
    """On each worker."""
    is_first = ray.train.get_context().get_world_rank() == 0
    log_to_stderr(logging.INFO if is_first else logging.ERROR)
    torch.set_num_threads(int(plan.worker["CPU"]) if plan.device == "cpu" else 1)
    device = _own_gpu() if plan.device == "cuda" else torch.device("cpu")
    if plan.device == "cpu":
        keep_freed_memory()
    join_group(plan.device, rendezvous_file)
    group = Group.current(device)
    try:
        assignment.work(group, plan.decode_processes, _Reporter(group))
    except RuntimeError as error:
        if isinstance(error, torch.distributed.DistError) or _LOST_PROCESS.search(str(error)):
            raise PeerLostError(first_line(error)) from None
        raise


def _own_gpu() -> torch.device:
    from ray.train.torch import get_device

    require_usable_gpu()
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
