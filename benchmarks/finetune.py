"""A whole 5-way, 5-shot episode of 50 steps, with its 75 queries."""

import tempfile
from pathlib import Path

from benchmarks.fixtures import vit_small, write_photos
from benchmarks.timing import Options, Result, compare
from reap_ray import open_images
from reap_ray.backbones.encoder import Encoder
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
from reap_ray.config.settings import Setting
from reap_ray.evaluation.episodes import EpisodeSpec, sample_episodes
from reap_ray.evaluation.finetune import FineTuner


def run(options: Options) -> list[Result]:
    encoder = Encoder(vit_small()).to(options.device)
    with tempfile.TemporaryDirectory() as folder:
        images = open_images(write_photos(Path(folder), 5, 20))
        episodes = sample_episodes(
            images, EpisodeSpec(seed=0, ways=5, shots=5, queries=15), range(1)
        )
        tuner = FineTuner(encoder, images, with_values(Job(), {"finetune.steps": 50}))
        cases = {"episode": lambda: tuner.predict(episodes, [Setting.FINETUNE])}
        if options.device == "cuda":
            return compare(cases, options)
        return compare(cases, Options("cpu", 1), warm_up=False)  # a round takes minutes
