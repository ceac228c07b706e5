"""How large a job may be. Each limit lies above real use, and catches a slip of the keyboard."""

from operator import attrgetter

from reap_ray.common.errors import InputError
from reap_ray.config.schema import Job

LIMITS = {
    "backbone.image_size": 2048,
    "method.registers": 4096,
    "train.epochs": 100_000,
    "train.val_episodes": 1_000_000,
    "eval.episodes": 1_000_000,
    "finetune.episodes": 1_000_000,
    "finetune.episodes_per_batch": 10_000,
    "finetune.shard_size": 1_000_000,
    "finetune.steps": 100_000,
    "finetune.registers": 4096,
    "finetune.lora_rank": 4096,
    "scaling.workers": 10_000,
    "scaling.max_gpus": 10_000,
    "scaling.decode_workers": 256,
    "analyze.images": 20_000,
    "analyze.attention_images": 32,
    "analyze.bootstrap": 100_000,
    "analyze.draws": 1000,
}
MOST_IMAGES_IN_EPISODES = 100_000_000
"""Over all the episodes of one result, each of which is kept with its images' names."""


def within_limits(job: Job) -> Job:
    for key, limit in LIMITS.items():
        if isinstance(value := attrgetter(key)(job), int) and value > limit:
            raise InputError(f"{key}={value} is over the limit of {limit:,}. Lower it.")
    each = job.eval.ways * (max(job.eval.shots) + job.eval.queries)
    episodes = max(map(job.episode_count, job.eval.settings))
    if episodes * each > MOST_IMAGES_IN_EPISODES:
        raise InputError(
            f"{episodes:,} episodes of {each:,} images are over the limit of "
            f"{MOST_IMAGES_IN_EPISODES:,} images in all. Lower the episodes, ways or shots."
        )
    return job
