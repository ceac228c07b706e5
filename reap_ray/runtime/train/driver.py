"""Starting Ray Train's workers, and starting them again when one is lost."""

import re
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import ray.train

from reap_ray.common.errors import ReapError, first_line
from reap_ray.common.progress import log
from reap_ray.common.text import slug
from reap_ray.jobs.assignment import Assignment
from reap_ray.runtime import cluster
from reap_ray.runtime.ray_internals import Trainer
from reap_ray.runtime.resources import Plan
from reap_ray.runtime.scratch import scratch_storage
from reap_ray.runtime.train.entry import OwnRendezvousConfig, PeerLostError, enter
from reap_ray.runtime.train.worker import work


def train_on_cluster(
    assignment: Assignment, replan: Callable[[], Plan], while_starting: Callable[[], None]
) -> None:
    """Restarts here, not in Train, which would also retry exceptions that must repeat."""
    job = assignment.job
    for restarts_left in range(job.scaling.max_restarts, -1, -1):
        if assignment.is_done:
            return
        plan = replan()
        cluster.wait_for(plan.worker_bundles, job.scaling.wait_minutes)
        log.info(f"Starting {plan.workers} training worker(s) for {job.name}")
        try:
            _fit(assignment, plan, while_starting)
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
    lost = next(iter([*deaths, *failures, error]))
    return str(lost) if isinstance(lost, PeerLostError) else first_line(lost)


def _is_death(error: BaseException | None) -> bool:
    deaths = (ray.exceptions.RayActorError, ray.exceptions.NodeDiedError)
    # Train passes some failures of starting workers on as text alone.
    return isinstance(error, deaths) or bool(re.search(r"actor died|node (has )?died", str(error)))


def _fit(assignment: Assignment, plan: Plan, while_starting: Callable[[], None]) -> None:
    with scratch_storage() as scratch, ThreadPoolExecutor(1) as off_main_thread:
        file = str(Path(scratch, "rendezvous")) if cluster.is_one_machine() else None
        trainer = Trainer(
            enter,
            # By reference, or Train would copy weights and credentials into its files and logs.
            train_loop_config={"work": ray.put(partial(work, assignment, plan, file))},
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
        fitting = off_main_thread.submit(trainer.fit)
        try:
            while_starting()
        except Exception as error:  # a fault that matters stops the workers too
            log.warning(f"{assignment.job.name} trains without its preview: {first_line(error)}")
        fitting.result()
