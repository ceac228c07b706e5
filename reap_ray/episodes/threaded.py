"""Shards on the threads of this process, with the results that actors would give."""

import math
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace

import torch

from reap_ray.common.devices import torch_threads
from reap_ray.episodes.shards import FeatureShard, Shard, ShardProgress, Worker
from reap_ray.features.featurize import CPU_IMAGES_PER_THREAD


@dataclass(frozen=True)
class InThreads:
    """Each thread is a worker of its own, on one core. Python's lock is free while it computes."""

    device: str
    threads: int
    decode_threads: int = 1

    def run(self, shards: Sequence[Shard]) -> None:
        pieces, own = list(self._evenly_cut(shards)), threading.local()

        def start() -> None:
            torch.set_num_threads(1)
            own.worker = Worker(self.device, self.decode_threads)

        def work(shard: Shard) -> Shard:
            shard.run(own.worker)
            return shard

        progress, pool = ShardProgress(pieces), ThreadPoolExecutor(self.threads, initializer=start)
        with torch_threads(1):
            try:
                for done in as_completed([pool.submit(work, piece) for piece in pieces]):
                    progress.finished(done.result())
            finally:
                pool.shutdown(cancel_futures=True)

    def _evenly_cut(self, shards: Sequence[Shard]) -> Iterator[Shard]:
        """Into a few pieces for each thread, at the ends of batches."""
        share = sum(map(len, shards)) / (4 * self.threads)
        size = CPU_IMAGES_PER_THREAD * math.ceil(share / CPU_IMAGES_PER_THREAD)
        for shard in shards:
            if isinstance(shard, FeatureShard) and self.threads > 1:
                starts = range(0, len(shard), size)
                yield from (replace(shard, rows=shard.rows[at : at + size]) for at in starts)
            else:
                yield shard
