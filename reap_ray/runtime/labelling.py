"""The portions of a `predict` job, streamed by Ray Data through a pool of actors.

An actor reads, decodes and stores its own portion, so only numbers pass through the object store.
"""

import logging
import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray.data
from ray.exceptions import RayError

from reap_ray.common.errors import ReapError, explained, first_line
from reap_ray.common.progress import log
from reap_ray.jobs.predict.labelling import Labeller, Labelling, Portion
from reap_ray.runtime import cluster
from reap_ray.runtime.resources import Plan

_LONGEST_PART_MINUTES = 60


def label_portions(
    work: Labelling, portions: Sequence[Portion], replan: Callable[[], Plan]
) -> Iterator[Portion]:
    """Restarts here, not in Ray, which would wait for a lost node or retry a portion for ever."""
    waiting, losses = {portion.number: portion for portion in portions}, 0
    while waiting:
        try:
            for portion in _stream(work, list(waiting.values()), replan()):
                losses = 0
                yield waiting.pop(portion.number)
        except RayError as error:
            losses += 1
            if losses > work.job.scaling.max_restarts:
                raise ReapError(
                    f"Actors kept dying ({first_line(error)}). If the system killed them for "
                    "memory, lower scaling.workers. Run the job again to resume it."
                ) from None
            log.info(f"Lost an actor ({first_line(error)}). Going on with the portions left.")


def _stream(work: Labelling, portions: Sequence[Portion], plan: Plan) -> Iterator[Portion]:
    scaling, actors = work.job.scaling, min(plan.actors, len(portions))
    cluster.wait_for([plan.actor], scaling.wait_minutes)
    cpus, gpus = plan.actor["CPU"], plan.actor.get("GPU", 0)
    _configure(ray.data.DataContext.get_current(), scaling.wait_minutes)
    numbers = [{"index": index} for index in range(len(portions))]
    outcomes = ray.data.from_items(numbers, override_num_blocks=len(portions)).map(
        _Actor,
        fn_constructor_args=(work, portions, plan.device, int(cpus)),
        # It starts as soon as one actor has a place.
        compute=ray.data.ActorPoolStrategy(
            min_size=1, initial_size=actors, max_size=actors, max_tasks_in_flight_per_actor=1
        ),
        num_cpus=cpus,
        num_gpus=gpus,
        max_restarts=0,
    )
    # Otherwise busy actors make Ray Data ask an autoscaler for nodes that the pool cannot use.
    limits = ray.data.ExecutionResources.for_limits(cpu=actors * cpus, gpu=actors * gpus)
    outcomes.context.execution_options.resource_limits = limits
    for batch in outcomes.iter_batches(batch_size=None, prefetch_batches=0):
        for index, error in zip(batch["index"], batch["error"], strict=True):
            if error:
                raise pickle.loads(error)
            yield portions[index]


def _configure(context: "ray.data.DataContext", wait_minutes: float) -> None:
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)  # the job logs its own progress
    # `max_restarts` has no successor yet.
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
    context.enable_progress_bars = context.enable_operator_progress_bars = False
    context.print_on_execution_start = False
    context.execution_no_progress_timeout_s = 60 * (wait_minutes + _LONGEST_PART_MINUTES)


class _Actor:
    def __init__(
        self, work: Labelling, portions: Sequence[Portion], device: str, threads: int
    ) -> None:
        self._work, self._portions, self._device, self._threads = work, portions, device, threads
        self._labeller: Labeller | None = None

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        try:
            with explained():
                cluster.prepare_worker(self._device)
                self._labeller = self._labeller or Labeller(self._work, self._device, self._threads)
                self._labeller.label(self._portions[row["index"]])
        except ReapError as error:  # restarts are for lost actors; this would only repeat
            return row | {"error": pickle.dumps(error)}
        return row | {"error": b""}
