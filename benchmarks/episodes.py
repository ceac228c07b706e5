"""4,000 frozen 5-shot episodes on cached features, sampling included."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import torch

from benchmarks.fixtures import vit_small
from benchmarks.reference import episode_loop
from benchmarks.timing import Options, Result, compare
from reap_ray.backbones.encoder import Encoder
from reap_ray.common.devices import torch_threads
from reap_ray.common.location import Location
from reap_ray.config.loading import load_job
from reap_ray.config.target_stage import EvalConfig
from reap_ray.data.image_set import ImageSet
from reap_ray.episodes.frozen import predict_frozen
from reap_ray.episodes.sampling import EpisodeSpec, sample_episodes
from reap_ray.features.parts import Features
from reap_ray.features.readouts import read_layers
from reap_ray.heads.registry import load_head

_EPISODES = 4000
_SPEC = EpisodeSpec(seed=0, ways=5, shots=5, queries=15)


def _easyfsl(features: torch.Tensor, labels: np.ndarray) -> Callable[[], object]:
    from easyfsl.datasets import FeaturesDataset
    from easyfsl.methods import SimpleShot
    from easyfsl.samplers import TaskSampler
    from easyfsl.utils import evaluate

    dataset = FeaturesDataset(labels.tolist(), features, [str(label) for label in range(10)])
    # It passes `data_source` to a base class that no longer takes one.
    with patch.object(torch.utils.data.Sampler, "__init__", lambda *_, **__: None):
        sampler = TaskSampler(dataset, n_way=5, n_shot=5, n_query=15, n_tasks=_EPISODES)
    loader = torch.utils.data.DataLoader(
        dataset, batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn
    )
    return lambda: evaluate(SimpleShot(), loader, device="cpu", use_tqdm=False)


def _image_set(count: int) -> ImageSet:
    """Ten classes, with no pixels."""
    digests = pa.array([n.to_bytes(16) for n in range(count)], pa.binary(16))
    names = (np.arange(count) * 10 // count).astype(str)
    return ImageSet(Location.of("."), pa.table({"class_name": names, "digest": digests}), "")


@torch.no_grad()
def _accurate() -> dict[str, Callable[[], object]]:
    """The accurate job's readout and head. Small sets take a shorter path than large ones."""
    parts = read_layers(Encoder(vit_small()), torch.zeros(1, 3, 224, 224), None).parts
    values = torch.empty(43_456, sum(part.width for part in parts), dtype=torch.float16).uniform_()
    head = load_head(load_job("accurate").eval)

    @torch_threads(1)  # as a job does
    def score(images: ImageSet, transductive: bool) -> object:
        episodes = sample_episodes(images, _SPEC, range(_EPISODES))
        return predict_frozen(Features(values[: len(images)], parts), episodes, head, transductive)

    return {
        f"accurate, {setting}, {count:,} images": partial(score, _image_set(count), transductive)
        for count in (1000, len(values))
        for setting, transductive in (("frozen", False), ("transductive", True))
    }


def run(options: Options) -> list[Result]:
    labels, features = np.arange(27_000) // 2700, torch.randn(27_000, 384)
    images = _image_set(27_000)

    def batched() -> object:
        episodes = sample_episodes(images, _SPEC, range(_EPISODES))
        return episodes.accuracies(
            predict_frozen(Features.whole(features), episodes, load_head(EvalConfig()), False)
        )

    cases = {"loop": lambda: episode_loop(features, labels, _EPISODES), "batched": batched}
    if find_spec("easyfsl"):
        cases["easyfsl"] = _easyfsl(features, labels)
    results = compare(cases, Options("cpu", options.rounds))
    return results + compare(_accurate(), Options("cpu", 1), warm_up=False)
