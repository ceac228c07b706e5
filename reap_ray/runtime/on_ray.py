"""Ray as the platform of a job: Train for the source stage, and Tune for shards and trials.

Those two take a second to import, so they wait until a job needs them.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Self

import ray

from reap_ray.common.allocator import keep_freed_memory
from reap_ray.common.errors import InputError
from reap_ray.common.progress import log
from reap_ray.common.scratch import scratch_folder
from reap_ray.config.schema import Job
from reap_ray.episodes.shards import Shard, passes_of
from reap_ray.jobs.assignment import Assignment, StageExecutor
from reap_ray.jobs.platform import SharedPlaces, WorkLeft
from reap_ray.jobs.predict.labelling import Labelling, Portion
from reap_ray.jobs.sweep.trial import Round
from reap_ray.runtime import cluster
from reap_ray.runtime.resources import Capacity, Plan, gpus_wanted, plan_resources, slots
from reap_ray.runtime.scratch import job_scratch
from reap_ray.runtime.small_work import is_small, needs_no_ray, own_threads, train_here
from reap_ray.runtime.variables import asks_for_embedded_ray, cluster_address


class OnRay:
    """A `Platform`. Leaving its `with` block ends any connection that it made."""

    def __enter__(self) -> Self:
        self._was_connected = ray.is_initialized()
        self._keeps_small_work = not (
            self._was_connected or cluster_address() or asks_for_embedded_ray()
        )
        self._cleanups = ExitStack()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._was_connected:
            ray.shutdown()
        self._cleanups.close()

    def plan(self, job: Job, trials: Sequence[Job], plugins: Sequence[Path]) -> str:
        self._job, self._trials, self._plugins = job, trials, plugins
        if cluster_address():
            self.connect()
        self._capacity = cluster.capacity(job.scaling.device)
        limit = job.sweep.max_concurrent if job.kind == "sweep" else 1
        self._sharing = len(trials) if limit == "auto" else min(limit, len(trials))
        plans = [plan_resources(trial, self._capacity, self._sharing) for trial in trials]
        self.first_plan = plans[0]
        return self.first_plan.describe(trials[0].trains)

    def require_visible(self, places: SharedPlaces) -> None:
        if ray.is_initialized():
            cluster.require_shared(places.folders, places.files)

    def connect(self, work_left: Callable[[], WorkLeft] = WorkLeft) -> None:
        if self._keeps_small_work and needs_no_ray(work_left(), self.first_plan):
            log.info("So little is left to compute that this process does it, and starts no Ray.")
            if self.first_plan.device == "cpu":
                keep_freed_memory()
            return
        for name in ("train.driver", "tune.shards", "tune.trials"):
            import_module(f"reap_ray.runtime.{name}")  # before any other thread imports MLflow
        cluster.connect(self._plugins)
        self._cleanups.enter_context(scratch_folder(job_scratch()))

    def wait_for_workers(self, places: SharedPlaces) -> None:
        if not ray.is_initialized():
            return
        plan, first = self.first_plan, self._trials[0]
        needed = plan.worker_bundles if first.trains else [plan.actor]
        if not cluster.capacity().holds(needed):
            hoped_for = gpus_wanted(first, self._sharing) if plan.device == "cuda" else 0
            cluster.wait_for(needed, self._job.scaling.wait_minutes, hoped_for)
            self.require_visible(places)
        self._capacity = cluster.capacity()

    def has_fast_bfloat16(self, device: str) -> bool:
        return cluster.all_have_fast_bfloat16(device)

    def executor(self, job: Job) -> StageExecutor:
        return self._executor_of(job)

    def run_trials(self, trials: Round) -> None:
        from reap_ray.runtime.tune.trials import run_round

        at_once = self._job.sweep.max_concurrent
        if at_once == "auto":
            at_once = max(1, min(self._fitting(group.jobs[0]) for group in trials.groups))
        run_round(trials, self._executor_of, at_once)

    @property
    def _executor_of(self) -> "partial[_OnCluster]":
        """Small enough to send to a trial's actor."""
        is_trial = self._job.kind == "sweep"
        return partial(
            _OnCluster,
            began_with=self._capacity,
            sharing=self._sharing,
            trial=is_trial,
            keeps_small_work=self._keeps_small_work and not is_trial,
        )

    def _fitting(self, trial: Job) -> int:
        plan = plan_resources(trial, self._capacity, self._sharing)
        bundle, count = (plan.worker, plan.workers) if trial.trains else (plan.actor, plan.actors)
        return slots(self._capacity.nodes, bundle) // count


@dataclass(frozen=True)
class _OnCluster:
    job: Job
    began_with: Capacity
    sharing: int
    """How many trials share the cluster."""
    trial: bool
    keeps_small_work: bool

    @property
    def device(self) -> str:
        return self._first_plan().device

    def train(self, assignment: Assignment, while_starting: Callable[[], None]) -> None:
        if not ray.is_initialized():
            while_starting()
            train_here(assignment, self._first_plan())
            return
        from reap_ray.runtime.train.driver import train_on_cluster

        train_on_cluster(assignment, self._plan, while_starting)

    def run(self, shards: Sequence[Shard]) -> None:
        plan = self._plan() if ray.is_initialized() else self._first_plan()
        # Without Ray, damage to the cache may still bring more work than was foreseen.
        is_kept = self.keeps_small_work and is_small(passes_of(shards), plan)
        if is_kept or not ray.is_initialized():
            own_threads(plan).run(shards)
            return
        from reap_ray.runtime.tune.shards import run_shards

        if self.trial:  # its `scaling.workers` sizes its training; shards take whatever is free
            plan = plan.filling(cluster.capacity())
        run_shards(self.job, plan, shards)

    def label(self, work: Labelling, portions: Sequence[Portion]) -> Iterator[Portion]:
        from reap_ray.runtime.labelling import label_portions  # no other job waits for Ray Data

        return label_portions(work, portions, self._plan)

    def _first_plan(self) -> Plan:
        return plan_resources(self.job, self.began_with, self.sharing)

    def _plan(self) -> Plan:
        """For the nodes that exist now. If they are too few, the first plan waits for more."""
        scaling = self.job.scaling.model_copy(update={"device": self.device, "autoscaling": False})
        job = self.job.model_copy(update={"scaling": scaling})
        try:
            return plan_resources(job, cluster.capacity(), self.sharing)
        except InputError:
            return self._first_plan()
