"""Feature and episode shards, spread by Ray Tune over actors that are reused."""

import traceback
from dataclasses import dataclass
from typing import Any

import torch
from ray import tune

from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.encoder import Encoder
from reap_ray.common.errors import ReapError, first_line
from reap_ray.common.progress import Progress, log
from reap_ray.config.schema import Job
from reap_ray.data.image_set import ImageSet
from reap_ray.evaluation.cache import RowStore
from reap_ray.evaluation.episodes import EpisodeSpec, sample_episodes
from reap_ray.evaluation.finetune import FineTuner
from reap_ray.evaluation.frozen import extract_features
from reap_ray.runtime import cluster
from reap_ray.runtime.resources import Plan
from reap_ray.runtime.sharing import Shared
from reap_ray.runtime.tuning import ReusedActor, run_tune


@dataclass(frozen=True, kw_only=True)
class Shard:
    backbone: Backbone
    images: ImageSet
    rows: range
    """Images, or with a spec episodes."""
    stores: dict[str, RowStore]
    """By setting, or under `features`."""
    spec: EpisodeSpec | None = None


class _ShardActor(ReusedActor):
    def setup(self, config: dict[str, Any]) -> None:
        self._job, self._plan, self._shards = config["work"].get()
        # One thread, so that results do not depend on how many actors share a machine.
        torch.set_num_threads(1)
        self._encoders: dict[str, Encoder] = {}

    def step(self) -> dict[str, Any]:
        try:
            self._run(self._shards[self.config["shard"]])
        except Exception as error:  # Tune's retries are for lost actors; this would only repeat
            explained = isinstance(error, ReapError)
            return {
                "done": True,
                "error": error if explained else ReapError(traceback.format_exc()),
            }
        return {"done": True}

    def _run(self, shard: Shard) -> None:
        job, weights = self._job, shard.backbone.fingerprint
        if weights not in self._encoders:
            self._encoders[weights] = Encoder(shard.backbone).to(self._plan.device).eval()
        encoder = self._encoders[weights]
        if shard.spec is None:
            threads = int(self._plan.actor["CPU"])
            features = extract_features(
                encoder, shard.images, shard.rows, job.eval.batch_size, threads
            )
            shard.stores["features"].write(shard.rows, features)
            return
        tuner, size = FineTuner(encoder, shard.images, job), job.finetune.episodes_per_batch
        parts = [
            tuner.predict(
                sample_episodes(shard.images, shard.spec, range(start, start + size)),
                list(shard.stores),
            )
            for start in shard.rows[::size]
        ]
        for setting, store in shard.stores.items():
            store.write(shard.rows, torch.cat([part[setting] for part in parts]).short())


class _Watcher(tune.Stopper):
    """Shows progress, and ends the whole run at the first error."""

    def __init__(self, shards: list[Shard], name: str) -> None:
        self._sizes = [(shard.spec is None, len(shard.rows)) for shard in shards]
        self._name = name
        self._progress: dict[bool, Progress] = {}
        self._seen: set[int] = set()
        self.error: ReapError | None = None

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        self.error = self.error or result.get("error")
        if (index := result["config"]["shard"]) not in self._seen and not self.error:
            self._seen.add(index)
            is_features, size = self._sizes[index]
            self._advance(is_features, size)
        return True

    def _advance(self, is_features: bool, size: int) -> None:
        if is_features in self._progress:
            self._progress[is_features].advance(size)
            return
        # The clock starts at the first result, since starting actors would distort the ETA.
        label = f"{self._name}: {'features' if is_features else 'fine-tuned episodes'}"
        total = sum(count for kind, count in self._sizes if kind == is_features)
        self._progress[is_features] = Progress(label, total, done=size)
        log.info(f"{label} {size}/{total}")

    def stop_all(self) -> bool:
        return self.error is not None


def run_shards(job: Job, plan: Plan, shards: list[Shard]) -> None:
    if not shards:
        return
    cluster.wait_for([plan.actor], job.scaling.wait_minutes)
    watcher = _Watcher(shards, job.name)
    lost = run_tune(
        tune.with_resources(_ShardActor, tune.PlacementGroupFactory([plan.actor])),
        {"work": Shared((job, plan, shards)), "shard": tune.grid_search(range(len(shards)))},
        tune.TuneConfig(reuse_actors=True, max_concurrent_trials=plan.actors),
        job.scaling.max_restarts,
        stop=watcher,
    )
    if watcher.error:
        raise watcher.error
    if lost:
        raise ReapError(
            f"Actors kept dying ({first_line(lost[0])}). If memory ran out, lower eval.batch_size "
            "or finetune.micro_batch_size. Run the job again to resume it."
        )
