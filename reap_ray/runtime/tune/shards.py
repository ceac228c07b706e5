"""Shards, spread by Ray Tune over actors that are reused."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ray import tune

from reap_ray.common.errors import ReapError, explained, first_line
from reap_ray.config.schema import Job
from reap_ray.episodes.shards import Shard, ShardProgress, Worker
from reap_ray.runtime import cluster
from reap_ray.runtime.resources import Plan
from reap_ray.runtime.tune.tuner import run_tune


def run_shards(job: Job, plan: Plan, shards: Sequence[Shard]) -> None:
    cluster.wait_for([plan.actor], job.scaling.wait_minutes)
    watcher = _Watcher(shards)
    lost = run_tune(
        _ShardStep(shards, Worker(plan.device, decode_threads=int(plan.actor["CPU"]))),
        tune.PlacementGroupFactory([plan.actor]),
        {"shard": tune.grid_search(range(len(shards)))},
        tune.TuneConfig(reuse_actors=True, max_concurrent_trials=plan.actors),
        job.scaling.max_restarts,
        stop=watcher,
    )
    if watcher.error:
        raise watcher.error
    if lost:
        raise ReapError(
            f"Actors kept dying ({first_line(lost[0])}). If the system killed them for memory, "
            "lower eval.batch_size or finetune.micro_batch_size. Run the job again to resume it."
        )


@dataclass(frozen=True)
class _ShardStep:
    shards: Sequence[Shard]
    worker: Worker

    def __call__(self, config: dict[str, Any], step: int) -> dict[str, Any]:
        try:
            with explained():
                cluster.prepare_worker(self.worker.device)
                self.shards[config["shard"]].run(self.worker)
        except ReapError as error:  # Tune's retries are for lost actors; this would only repeat
            return {"done": True, "error": error}
        return {"done": True}


class _Watcher(tune.Stopper):
    """Shows progress, and ends the whole run at the first error."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self._waiting, self._progress = dict(enumerate(shards)), ShardProgress(shards)
        self.error: ReapError | None = None

    def __getstate__(self) -> dict:
        return {}  # Tune pickles this to disk, and shards hold weights and credentials

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        self.error = self.error or result.get("error")
        if not self.error and (index := result["config"]["shard"]) in self._waiting:
            self._progress.finished(self._waiting.pop(index))
        return True

    def stop_all(self) -> bool:
        return self.error is not None
