"""Work that this process finishes before an embedded Ray and its actors would."""

from collections.abc import Sequence

from reap_ray.episodes.shards import FeatureShard, Shard
from reap_ray.episodes.threaded import InThreads
from reap_ray.runtime.resources import Plan

# Past these, starting Ray is a small share of the time, and its actors share no lock.
_MOST_PASSES_PER_CORE = 2000
_MOST_THREADS = 16


def own_threads(plan: Plan) -> InThreads:
    """The part of `plan` that one process can use."""
    if plan.device == "cuda":
        return InThreads("cuda", 1, decode_threads=int(plan.actor["CPU"]))
    return InThreads("cpu", min(plan.actors, _MOST_THREADS))


def is_small(shards: Sequence[Shard], plan: Plan) -> bool:
    features = [shard for shard in shards if isinstance(shard, FeatureShard)]
    passes, own = sum(len(shard) * len(shard.stores) for shard in features), own_threads(plan)
    cores = own.threads * own.decode_threads
    return len(features) == len(shards) and passes <= _MOST_PASSES_PER_CORE * cores
